#include "runtimes/cuda/cuda.h"

#include <algorithm>

#include "base/interpreter.h"
#include "base/text.h"
#include "runtimes/cuda/gpus.h"
#include "runtimes/cuda/host_calls.h"
#include "runtimes/cuda/kernels.h"
#include "runtimes/cuda/other_accelerators.h"
#include "runtimes/futex.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"
#include "torchbpf/kernel_ledger.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxDepth = 96;
constexpr Nanos kWatchdogLag = 2 * kSecond;  // It polls once a second at the least.

struct Visit {
  GpuCall call;
  std::unique_ptr<Breakpoint> breakpoint;
};

struct Visits {
  std::map<int, Visit> by_tid;
  uint64_t count = 0;
  bool replays_graphs = false;
  uint64_t progress = 0;
  std::optional<Nanos> progress_at;  // When it was last seen to change.
};

std::optional<GpuCall> GpuCallOf(const ThreadView& thread) {
  const std::vector<NativeFrame>& frames = thread.native.frames;
  std::vector<NamedFrame> stack;
  for (const NativeFrame& frame : frames) {
    const bool last = IsInterpreter(frame.library()) || stack.size() == kMaxDepth;
    // Of the C library's frames, only the one that was called from outside it tells anything.
    const bool inner = frame.in_libc() && (&frame == &frames.back() || frames[stack.size() + 1].in_libc());
    stack.push_back({frame.library(), last || inner ? "" : frame.function()});
    if (last) break;
  }
  const std::optional<CallOnStack> call = FindGpuCall(stack, thread.process->classifier->rules());
  if (!call) return std::nullopt;
  const bool unnamed = call->name.empty();
  return GpuCall{
      .kind = unnamed && !MapsAGpu(*thread.process) ? GpuCallKind::kStarting : call->kind,
      .name = absl::StrCat(unnamed ? "a call to the driver" : call->name, call->loads ? ", to load a kernel" : ""),
      .returns_to = frames[call->caller].registers.value[REG_IP],
      .loads = call->loads};
}

// The stack of a thread that spins is now and then torn, and a loop with no frame of its own shows only in what it
// calls.
bool MayHide(const ThreadView& thread, const GpuCall& call) {
  const auto returns = [&](const NativeFrame& frame) { return frame.registers.value[REG_IP] == call.returns_to; };
  return !thread.native.complete ||
         (call.kind == GpuCallKind::kEntering && std::ranges::any_of(thread.native.frames, returns));
}

// A thread is still in the same call if it has not come to where that call returns.
std::optional<Visit> FollowCall(const ThreadView& thread, std::optional<Visit> past, uint64_t& count) {
  if (!thread.ran && past) {
    past->call.lasting = true;
    return past;
  }
  if (!thread.ran) return std::nullopt;
  const bool returned = !past || (past->breakpoint && past->breakpoint->WasHit());
  std::optional<GpuCall> call = GpuCallOf(thread);
  // A call may end before its breakpoint is set, and all calls through ctypes return to one place.
  const auto is_same = [&] { return call->returns_to == past->call.returns_to && call->name == past->call.name; };
  if (!returned && (call ? is_same() : past->breakpoint && MayHide(thread, past->call))) {
    past->call.lasting = true;
    return past;
  }
  if (!call) return std::nullopt;
  past.reset();  // A thread has only four debug registers.
  Visit visit{*call, thread.process->target->SetBreakpoint(thread.tid(), call->returns_to)};
  visit.call.visit = ++count;
  visit.call.exact = visit.breakpoint != nullptr;
  visit.call.lasting = thread.facts.asleep_ns >= kLastingLoop;
  return visit;
}

Advice AdviceForCall(const GpuCall& call, const Device& device) {
  const std::string nccl = absl::StrCat("NCCL", device.nccl_version.empty() ? "" : " ", device.nccl_version);
  switch (call.kind) {
    case GpuCallKind::kStarting:
      return {"gpu_driver_not_started"};
    case GpuCallKind::kConnecting:
      return {"communicator_not_joined"};
    case GpuCallKind::kEntering:
      return {"nccl_launch_stuck", {nccl}};
    case GpuCallKind::kClosing:
    case GpuCallKind::kMeeting:
      return {"nccl_call_stuck", {nccl}};
    case GpuCallKind::kWaiting:
      break;
  }
  if (!device.kernels.empty()) return {"kernel_never_ends"};
  const bool has_peers =
      std::ranges::any_of(device.communicators, [](const Communicator& one) { return one.size > 1; });
  return {has_peers ? "gpu_unfinished_among_ranks" : "gpu_unfinished"};
}

std::pair<WaitKind, std::string> Awaited(const GpuCall& call, const Device& device) {
  if (call.kind == GpuCallKind::kStarting) return {WaitKind::kGpuDriver, "the GPU's driver to start, in " + call.name};
  if (call.kind != GpuCallKind::kWaiting) {
    return {call.kind == GpuCallKind::kClosing ? WaitKind::kNcclDestroy : WaitKind::kNcclCall,
            call.name + " to return"};
  }
  std::string work = device.kernels.empty() ? "its work" : device.kernels[0].name;
  if (!device.kernels.empty() && work != KernelLedger::kGraph) work.insert(0, "kernel ");
  return {WaitKind::kGpu, absl::StrCat("the GPU to finish ", work, ", in ", call.name)};
}

void AddDevice(const JobView& job, const ProcessView& process, const GpuCalls& calls,
               const std::list<LocalGroup>& groups, GpuReadings& gpus) {
  GpuUse& use = gpus.uses[process];
  auto& visits = process.State<Visits>();
  if (const uint64_t before = std::exchange(visits.progress, use.progress); before != 0 && before != use.progress) {
    visits.progress_at = job.now;
  }
  Device& device = use.device;
  device.pid = process.pid();
  if (calls.any_lasts) device.kernels = UnfinishedKernels(job, process);
  for (const LocalQueued& local : use.queue) {
    if (local.group->index < 0) continue;
    Queued& queued = device.queue.emplace_back(local.queued);
    queued.group = local.group->index;
    queued.operation = WithGlobalRanks(queued.operation, *local.group);
  }
  if (calls.processes.Of(process).by_tid.empty() && device.communicators.empty() && device.calls.empty() &&
      std::ranges::none_of(groups, &LocalGroup::on_device)) {
    return;
  }
  device.gpu = DescribeGpu(job, process, use.gpu);
  device.bus_id = BusIdText(use.gpu.bus_id);
  gpus.devices.push_back(device);
  const auto unplaced = [](const LocalGroup& group) { return group.on_device && group.index < 0; };
  if (calls.any_lasts && std::ranges::any_of(groups, unplaced)) {
    job.AddGap({GapCode::kGroupUnknown,
                absl::StrCat("pid ", process.pid(), " has a communicator whose ranks cannot be told"), process.pid()});
  }
}

// For how long the oldest unfinished operation has been at the front.
Nanos QueueAge(const JobView& job, const ProcessView& process, const GpuUse& use) {
  if (use.queue.empty() || !use.queue[0].queued.unfinished) return 0;
  const std::optional<Nanos> progress_at = process.State<Visits>().progress_at;
  return std::min(use.queue[0].age_ns, job.now - progress_at.value_or(0));
}

SeenWait CallWait(const JobView& job, const ThreadView& thread, const GpuCall& call, const GpuUse& use) {
  const auto [kind, what] = Awaited(call, use.device);
  const bool entering = call.kind == GpuCallKind::kEntering || call.kind == GpuCallKind::kConnecting;
  // A receive may have been posted long before anyone waited for it.
  const bool behind_collective = call.lasting && call.kind == GpuCallKind::kWaiting && !use.queue.empty() &&
                                 use.queue[0].queued.operation.sequence > 0;
  // One rank often saves a last checkpoint while the others are done, so that wait is no stall while it works.
  const bool closing = call.kind == GpuCallKind::kClosing;
  const auto group = use.closing.find(thread.tid());
  // A call that connects does not wait for the GPU. It also shuts out the watchdog, which changes how the queue reads.
  const uint64_t progress = call.exact && call.kind == GpuCallKind::kConnecting ? 0 : use.progress;
  SeenWait wait{.resource = {.key = absl::StrCat("gpu:", thread.tid()),
                             .kind = kind,
                             .what = what,
                             .advice = AdviceForCall(call, use.device),
                             .on_device = DeviceWait{.pid = thread.process->pid(),
                                                     .call = call.name,
                                                     .entering = entering,
                                                     .group = group != use.closing.end() ? group->second : "",
                                                     .loads = call.loads}},
                .must_end = !closing,
                .request = closing,
                .until_changed = Fingerprint(call.visit, progress),
                .age_ns = behind_collective ? QueueAge(job, *thread.process, use) : 0};
  if (call.exact || !thread.ran || closing) return wait;
  // A loop of short synchronisations looks the same, unless the process has collectives to count.
  wait.must_end = use.progress != 0;
  if (call.lasting) {
    job.AddGap({GapCode::kGpuProgressUnknown,
                "this machine gives no hardware breakpoints, so a long wait for the GPU is told from many "
                "short ones only by a rank's collectives",
                thread.process->pid(), !wait.must_end});
  }
  return wait;
}

SeenWait IdleWatchdog(const ThreadView& thread) {
  return {.resource = {.key = absl::StrCat("watchdog:", thread.tid()),
                       .kind = WaitKind::kWatchdog,
                       .what = "work to watch"},
          .timed = true};
}

bool WaitsForLock(const ThreadView& thread) {
  return FutexCallOf(thread) && ContainsAny(LibcCallOf(thread), {"mutex", "rwlock"});
}

// A rank that has gone on to wait for something else is still ended by its watchdog.
std::optional<SeenWait> WatchdogWait(const JobView& job, const ThreadView& thread, const GpuUse& use) {
  const Nanos age = QueueAge(job, *thread.process, use);
  const auto main = thread.process->threads.find(thread.process->pid());
  if (age < kWatchdogLag || main == thread.process->threads.end()) return IdleWatchdog(thread);
  return SeenWait{.resource = {.key = absl::StrCat("gpu:", thread.tid()),
                               .kind = WaitKind::kGpu,
                               .what = "the GPU to finish its work",
                               .unchanged_ns = job.now - main->second.in_place_since,
                               .on_device = DeviceWait{thread.process->pid(), "the watchdog", false, true}},
                  .must_end = true,
                  .until_changed = use.progress,
                  .moves = true,
                  .age_ns = age - kWatchdogLag};
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const JobView& job = readings.job;
  if (!thread.blocked() && thread.state() != ThreadState::kRunning) return std::nullopt;
  const GpuUse& use = readings.gpus.uses.Of(*thread.process);
  const std::map<int, GpuCall>& calls = readings.gpu_calls.processes.Of(*thread.process).by_tid;
  const auto call = calls.find(thread.tid());
  if (call != calls.end()) return CallWait(job, thread, call->second, use);
  const bool first_watchdog = !use.watchdogs.empty() && thread.tid() == *use.watchdogs.begin();
  return first_watchdog && calls.empty() && !WaitsForLock(thread) ? WatchdogWait(job, thread, use) : std::nullopt;
}

// It would only repeat the wait of the thread that is inside NCCL, which holds PyTorch's lock around it.
std::optional<SeenWait> ShutOutWatchdog(const Readings& readings, const ThreadView& thread) {
  if (!readings.gpus.uses.Of(*thread.process).watchdogs.contains(thread.tid()) ||
      readings.gpu_calls.processes.Of(*thread.process).by_tid.empty() || !WaitsForLock(thread)) {
    return std::nullopt;
  }
  const auto caller = std::ranges::find_if_not(thread.native.frames, &NativeFrame::in_libc);
  const bool at_nccl = caller != thread.native.frames.end() && absl::StrContains(caller->function(), "NcclApi::");
  return at_nccl ? std::optional(IdleWatchdog(thread)) : std::nullopt;
}

}  // namespace

GpuCalls ReadGpuCalls(const JobView& job) {
  GpuCalls calls;
  for (const auto& [pid, process] : job.processes) {
    if (!process.readable()) continue;
    auto& visits = process.State<Visits>();
    std::map<int, Visit> present;
    for (const auto& [tid, thread] : process.threads) {
      auto past = visits.by_tid.extract(tid);
      std::optional<Visit> visit =
          FollowCall(thread, past ? std::optional(std::move(past.mapped())) : std::nullopt, visits.count);
      if (!visit) continue;
      calls.any_lasts = calls.any_lasts || visit->call.lasting;
      visits.replays_graphs = visits.replays_graphs || absl::StrContains(visit->call.name, "GraphLaunch");
      calls.processes[process].by_tid[tid] = visit->call;
      present.emplace(tid, *std::move(visit));
    }
    visits.by_tid = std::move(present);
    calls.processes[process].replays_graphs = visits.replays_graphs;
  }
  return calls;
}

GpuReadings ReadDevices(const JobView& job, const GpuCalls& calls, PerProcess<GpuUse> nccl, const RankReadings& ranks) {
  GpuReadings gpus{.uses = std::move(nccl)};
  for (const auto& [pid, process] : job.processes) {
    if (process.readable()) AddDevice(job, process, calls, ranks.local.Of(process), gpus);
  }
  return gpus;
}

Runtime CudaRuntime() {
  return {.inspect = NoteOtherAccelerator, .waits = {{Layer::kDevice, WaitOf}, {Layer::kObstacle, ShutOutWatchdog}}};
}

}  // namespace torchbpf

#include "runtimes/cuda/cuda.h"

#include <algorithm>

#include "base/text.h"
#include "kernel/tripwire.h"
#include "runtimes/cuda/gpus.h"
#include "runtimes/cuda/host_calls.h"
#include "runtimes/cuda/kernels.h"

namespace torchbpf {
namespace {

constexpr Nanos kLastingSleep = 500 * kMillisecond;
constexpr Nanos kWatchdogLag = 2 * kSecond;  // It polls once a second at the least.

struct Visit {
  GpuCall call;
  std::optional<Tripwire> wire;
};

struct Visits {
  std::map<int, Visit> by_tid;
  uint64_t count = 0;
  uint64_t progress = 0;
  std::optional<Nanos> progress_at;  // When it was last seen to change.
};

// A thread is still in the same call if it has not come to where that call returns.
std::optional<Visit> FollowCall(const ThreadView& thread, std::optional<Visit> past, uint64_t& count) {
  if (!thread.ran && past) {
    past->call.lasting = true;
    return past;
  }
  if (!thread.ran) return std::nullopt;
  const bool returned = !past || (past->wire && past->wire->Tripped());
  std::optional<GpuCall> call = GpuCallOf(thread);
  // The stack of a thread that spins is now and then torn.
  if (!returned && (call ? call->returns_to == past->call.returns_to : past->wire && !thread.native.complete)) {
    past->call.lasting = true;
    return past;
  }
  if (!call) return std::nullopt;
  past.reset();  // A thread has only four debug registers.
  Visit visit{*call, Tripwire::Set(thread.tid(), call->returns_to)};
  visit.call.visit = ++count;
  visit.call.exact = visit.wire.has_value();
  visit.call.lasting = static_cast<Nanos>(thread.record.asleep_ns) >= kLastingSleep;
  return visit;
}

std::string Advice(const GpuCall& call, const Device& device) {
  if (call.kind == GpuCall::Kind::kConnecting) {
    return "Every rank of a communicator has to join it. NCCL_DEBUG=INFO shows how far each has come.";
  }
  if (call.kind == GpuCall::Kind::kEntering) {
    return absl::StrCat("It has not come back from NCCL", device.nccl_version.empty() ? "" : " ", device.nccl_version,
                        ", so its operation has not reached the GPU. See its stack (--stacks), and NCCL_DEBUG=INFO.");
  }
  return device.kernels.empty()
             ? "The GPU has not finished what was queued on it. 'torchbpf run --cupti' names the kernel."
             : "Look for a loop or a barrier in that kernel that never ends, or for a fault of the GPU.";
}

class Cuda : public Runtime {
 public:
  void Prepare(Scene& scene, ProcessView& process) override {
    auto& visits = process.State<Visits>();
    auto& use = process.State<GpuUse>();
    use = {.replays_graphs = use.replays_graphs};
    std::map<int, Visit> present;
    for (const auto& [tid, thread] : process.threads) {
      auto past = visits.by_tid.extract(tid);
      std::optional<Visit> visit =
          FollowCall(thread, past ? std::optional(std::move(past.mapped())) : std::nullopt, visits.count);
      if (!visit) continue;
      if (visit->call.lasting) scene.states.Get<GpuSuspicion>().at = scene.now;
      use.replays_graphs = use.replays_graphs || absl::StrContains(visit->call.name, "GraphLaunch");
      use.calls[tid] = visit->call;
      present.emplace(tid, *std::move(visit));
    }
    visits.by_tid = std::move(present);
  }

  void Connect(Scene& scene) override {
    for (auto& [pid, process] : scene.processes) {
      if (process.readable()) AddDevice(scene, process);
    }
  }

  std::optional<SeenWait> WaitOf(Scene& scene, ThreadView& thread) override {
    if (!thread.blocked() && thread.state() != ThreadState::kRunning) return std::nullopt;
    const GpuUse& use = thread.process->State<GpuUse>();
    const auto call = use.calls.find(thread.tid());
    if (call != use.calls.end()) return CallWait(scene, thread, call->second, use);
    const bool first_watchdog = !use.watchdogs.empty() && thread.tid() == *use.watchdogs.begin();
    return first_watchdog && use.calls.empty() ? WatchdogWait(scene, thread, use) : std::nullopt;
  }

 private:
  static void AddDevice(Scene& scene, ProcessView& process) {
    auto& use = process.State<GpuUse>();
    auto& visits = process.State<Visits>();
    if (const uint64_t before = std::exchange(visits.progress, use.progress); before != 0 && before != use.progress) {
      visits.progress_at = scene.now;
    }
    Device& device = use.device;
    device.pid = process.pid();
    if (GpuWaitLasts(scene)) device.kernels = UnfinishedKernels(scene, process);
    for (const LocalQueued& local : use.queue) {
      if (local.group->index < 0) continue;
      Queued& queued = device.queue.emplace_back(local.queued);
      queued.group = local.group->index;
      queued.operation = WithGlobalRanks(queued.operation, *local.group);
    }
    const std::list<LocalGroup>& groups = LocalGroups::Of(scene, process);
    if (use.calls.empty() && device.communicators.empty() && device.calls.empty() &&
        std::ranges::none_of(groups, &LocalGroup::on_device)) {
      return;
    }
    const std::optional<int> number =
        device.communicators.empty() ? std::nullopt : std::optional(device.communicators[0].device);
    device.gpu = DescribeGpu(scene, process, number, use.bus_id);
    scene.devices.push_back(device);
    const auto unplaced = [](const LocalGroup& group) { return group.on_device && group.index < 0; };
    if (GpuWaitLasts(scene) && std::ranges::any_of(groups, unplaced)) {
      scene.gaps.insert({"group_unknown",
                         absl::StrCat("pid ", process.pid(), " has a communicator whose ranks cannot be told"),
                         process.pid(), true});
    }
  }

  // For how long the oldest unfinished collective has been at the front.
  static Nanos QueueAge(const Scene& scene, ProcessView& process, const GpuUse& use) {
    if (use.queue.empty() || !use.queue[0].queued.unfinished || use.queue[0].queued.operation.sequence == 0) return 0;
    const std::optional<Nanos> progress_at = process.State<Visits>().progress_at;
    return std::min(use.queue[0].age_ns, scene.now - progress_at.value_or(0));
  }

  static SeenWait CallWait(Scene& scene, const ThreadView& thread, const GpuCall& call, const GpuUse& use) {
    const bool waiting = call.kind == GpuCall::Kind::kWaiting;
    const std::string work = use.device.kernels.empty() ? "its work" : "kernel " + use.device.kernels[0].name;
    SeenWait wait{.resource = {.key = absl::StrCat("gpu:", thread.tid()),
                               .kind = waiting ? "gpu" : "nccl_call",
                               .what = waiting ? absl::StrCat("the GPU to finish ", work, ", in ", call.name)
                                               : call.name + " to return",
                               .advice = Advice(call, use.device),
                               .on_device = DeviceWait{thread.process->pid(), call.name, !waiting}},
                  .must_end = true,
                  .until_changed = Fingerprint(call.visit, use.progress),
                  .age_ns = call.lasting && waiting ? QueueAge(scene, *thread.process, use) : 0};
    if (call.exact || !thread.ran) return wait;
    // A loop of short synchronisations looks the same, unless the process has collectives to count.
    wait.must_end = use.progress != 0;
    if (call.lasting) {
      scene.gaps.insert({"gpu_progress_unknown",
                         "this machine gives no hardware breakpoints, so a long wait for the GPU is told from many "
                         "short ones only by a rank's collectives",
                         thread.process->pid(), !wait.must_end});
    }
    return wait;
  }

  // A rank that has gone on to wait for something else is still ended by its watchdog.
  static std::optional<SeenWait> WatchdogWait(const Scene& scene, const ThreadView& thread, const GpuUse& use) {
    const Nanos age = QueueAge(scene, *thread.process, use);
    const auto main = thread.process->threads.find(thread.process->pid());
    if (age < kWatchdogLag || main == thread.process->threads.end()) {
      return SeenWait{
          .resource = {.key = absl::StrCat("watchdog:", thread.tid()), .kind = "watchdog", .what = "work to watch"},
          .timed = true,
          .idle = true};
    }
    return SeenWait{.resource = {.key = absl::StrCat("gpu:", thread.tid()),
                                 .kind = "gpu",
                                 .what = "the GPU to finish its work",
                                 .unchanged_ns = scene.now - main->second.in_place_since,
                                 .on_device = DeviceWait{thread.process->pid(), "the watchdog", false, true}},
                    .must_end = true,
                    .until_changed = use.progress,
                    .moves = true,
                    .age_ns = age - kWatchdogLag};
  }
};

}  // namespace

std::unique_ptr<Runtime> MakeCuda() { return std::make_unique<Cuda>(); }

}  // namespace torchbpf

#include "runtimes/gloo/gloo.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/futex.h"
#include "runtimes/gloo/group_tracker.h"
#include "runtimes/gloo/transport.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/readings.h"

namespace torchbpf::gloo {
namespace {

constexpr absl::string_view kEnqueue =
    "_ZN4c10d16ProcessGroupGloo7enqueueEN3c1013intrusive_ptrINS0_9AsyncWorkENS1_6detail34intrusive_target_default_null_"
    "typeIS3_EEEE";
constexpr Address kConditionWithinWork = 160;
constexpr Nanos kWorthChecking = 200 * kMillisecond;

// Whether the thread sleeps on a work or on a future, as DDP does, on behalf of c10d or of Python.
bool WaitsForResult(const ThreadView& thread) {
  if (!absl::StartsWith(LibcCallOf(thread), "pthread_cond_")) return false;
  for (const NativeFrame& frame : thread.native.frames) {
    const absl::string_view name = frame.function();
    if (absl::StartsWith(name, "c10d::") || absl::StrContains(name, "PythonFutureWrapper")) {
      return !ContainsAny(name, {"Store", "NCCL", "nccl"});
    }
    const bool passes_on =
        frame.in_libc() || absl::StartsWith(frame.library(), "libstdc++") ||
        (absl::StartsWith(frame.library(), "libtorch") && !absl::StartsWith(name, "torch::autograd::"));
    if (!passes_on) break;
  }
  return false;
}

// What no group could be found for is not blamed on its waiter, and not passed over either.
std::optional<SeenWait> Unplaced(const JobView& job, const ThreadView& thread) {
  if (!thread.ran) {
    job.AddGap({GapCode::kGroupUnknown,
                absl::StrCat("pid ", thread.process->pid(), " waits in a process group whose ranks cannot be told"),
                thread.process->pid()});
  }
  return std::nullopt;
}

// A broken link leaves ranks a step apart, which must not be taken for the program's fault.
bool HasUndeliveredData(const JobView& job, const ThreadView& thread) {
  if (thread.facts.asleep_ns < kWorthChecking) return false;
  const Descriptors& descriptors = Descriptors::Of(job);
  return std::ranges::any_of(descriptors.ConnectionsOf(thread.process->pid()), [&](const file_record* connection) {
    return (connection->flags & FILE_UNDELIVERED) != 0 &&
           descriptors.OtherEnd(*connection, Direction::kWrite)[0].kind == Party::Kind::kProcess;
  });
}

std::optional<SeenWait> CollectiveWait(const JobView& job, const ThreadView& thread, const FutexCall& call,
                                       const GroupTracker& groups) {
  const std::vector<Pending>& pending = groups.pending();
  auto awaited = std::ranges::find_if(
      pending, [&](const Pending& entry) { return call.address - entry.work < kConditionWithinWork; });
  const bool certain = awaited != pending.end() || std::ranges::all_of(pending, [&](const Pending& entry) {
                         return entry.group == pending[0].group;
                       });
  // A future does not say which work it belongs to. DDP waits for its buckets in order.
  if (awaited == pending.end()) {
    awaited = std::ranges::max_element(
        pending, {}, [](const Pending& entry) { return entry.worker != nullptr ? entry.worker->facts.asleep_ns : 0; });
    awaited = std::ranges::find(pending, awaited != pending.end() ? awaited->group : nullptr, &Pending::group);
  }
  if (awaited == pending.end()) return std::nullopt;
  if (awaited->in_callback) {
    return SeenWait{.resource = {.key = absl::StrCat("callback:", awaited->worker->tid()),
                                 .kind = WaitKind::kCollectiveCallback,
                                 .what = absl::StrCat("the callback of ", awaited->operation.kind.name()),
                                 .parties = {awaited->worker->AsParty()},
                                 .evidence = certain ? Evidence::kStrong : Evidence::kWeak,
                                 .basis = "the worker that has the work in progress"}};
  }
  std::optional<SeenWait> wait = WaitInGroup(thread, *awaited->group, awaited->operation);
  if (!wait) return Unplaced(job, thread);
  if (!certain) wait->resource.evidence = Evidence::kWeak;
  wait->resource.in_group->undelivered = HasUndeliveredData(job, thread);
  // The caller sleeps through a long transfer. The workers do not.
  for (const Pending& entry : pending) {
    if (entry.group != awaited->group || entry.worker == nullptr) continue;
    const auto asleep = entry.worker->facts.asleep_ns;
    wait->resource.unchanged_ns = std::min(asleep, wait->resource.unchanged_ns.value_or(asleep));
    std::optional<Nanos>& timeout = wait->resource.in_group->timeout_in_ns;
    if (entry.timeout_in_ns) timeout = std::min(*entry.timeout_in_ns, timeout.value_or(*entry.timeout_in_ns));
  }
  return wait;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const JobView& job = readings.job;
  const std::optional<FutexCall> call = FutexCallOf(thread);
  if (!call) return std::nullopt;
  const GroupTracker& groups = *readings.gloo.Of(*thread.process);
  if (WorkerFrame(thread) != nullptr && thread.script.empty() &&
      absl::StartsWith(LibcCallOf(thread), "pthread_cond_")) {
    // It only relays its caller's wait.
    return SeenWait{.resource = {.key = absl::StrCat("gloo:", thread.tid()),
                                 .kind = WaitKind::kGlooWorker,
                                 .what = "work, or its peers"},
                    .timed = call->timed};
  }
  Rtti rtti(*thread.process->memory);
  // Sends and receives bypass the workers.
  if (const std::optional<Transfer> transfer = TransferOf(thread, rtti, job)) {
    const LocalGroup* group = groups.GroupOfContext(transfer->context);
    std::optional<SeenWait> wait =
        group != nullptr ? WaitInGroup(thread, *group,
                                       {.kind = transfer->sends ? CollectiveKind::kSend : CollectiveKind::kRecv,
                                        .peer = transfer->peer})
                         : std::nullopt;
    if (!wait) return Unplaced(job, thread);
    wait->resource.in_group->timeout_in_ns = transfer->timeout_in_ns;
    wait->resource.in_group->undelivered = HasUndeliveredData(job, thread);
    return wait;
  }
  if (groups.pending().empty() || !WaitsForResult(thread)) return std::nullopt;
  return CollectiveWait(job, thread, *call, groups);
}

std::vector<ProbeSite> EnqueueSites(const Readings& /*readings*/, const ProcessView& process) {
  return SiteAt(kEnqueueProbe, process, process.space->ModuleNamed("libtorch_cpu"), kEnqueue);
}

}  // namespace
}  // namespace torchbpf::gloo

namespace torchbpf {

Runtime GlooRuntime() {
  return {.waits = {{Layer::kCollective, gloo::WaitOf}}, .probes = {{gloo::kEnqueueProbe, gloo::EnqueueSites}}};
}

}  // namespace torchbpf

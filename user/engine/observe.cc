#include "engine/observe.h"

#include <algorithm>

#include "base/time.h"
#include "kernel/requirements.h"
#include "monitor/monitor.h"
#include "monitor/once_mode.h"

namespace torchbpf::engine {
namespace {

class Observer : public MonitorClient {
 public:
  Observer(const OnceMode& mode, const Hooks& hooks) : mode_(mode), hooks_(hooks) {}

  absl::Status OnInspection(const Monitor& /*monitor*/, const Changes& /*changes*/) override {
    return absl::OkStatus();
  }
  bool ShouldStop() override { return hooks_.should_stop(); }

  absl::Status Wait(Monitor& monitor, Nanos until) override {
    if (monitor.inspections_taken() >= 2) {
      hooks_.while_confirming(std::max<Nanos>(mode_.deadline() - MonotonicNow(), 0));
    }
    SleepFor(until - MonotonicNow());
    return absl::OkStatus();
  }

 private:
  const OnceMode& mode_;
  const Hooks& hooks_;
};

}  // namespace

absl::StatusOr<Snapshot> InspectUntilVerdict(Capturer& capturer, Nanos threshold, const Hooks& hooks) {
  LiveSource source(capturer);
  const SystemClock clock;
  OnceMode mode(source, clock, threshold);
  Observer observer(mode, hooks);
  Monitor monitor(mode, source, clock, observer);
  if (const absl::Status status = monitor.Run(); !status.ok()) return status;
  return std::move(monitor).history();
}

bool LacksPrivileges(const JobOptions& job) {
  return std::ranges::all_of(job.pids, [](int pid) { return ResolvePid(pid).ok(); }) && !CheckPrivileges().ok();
}

absl::StatusOr<Snapshot> Observe(const JobOptions& job, const Hooks& hooks) {
  if (job.ask_daemon && LacksPrivileges(job)) {
    if (absl::StatusOr<Snapshot> snapshot = ObserveThroughDaemon(job, hooks); snapshot.ok()) return snapshot;
  }
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(job, hooks);
  if (!capturer.ok()) return capturer.status();
  absl::StatusOr<Snapshot> snapshot = InspectUntilVerdict(**capturer, job.threshold, hooks);
  if (snapshot.ok() && hooks.should_stop()) {
    snapshot->inspections.back().gaps.push_back(
        {GapCode::kInterrupted, "the inspection was interrupted before every wait could be judged"});
  }
  return snapshot;
}

}  // namespace torchbpf::engine

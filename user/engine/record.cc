// Recording a job for a set time.
#include <algorithm>

#include "base/text.h"
#include "base/time.h"
#include "engine/observe.h"
#include "host/perf_stacks.h"
#include "monitor/monitor.h"
#include "monitor/record_mode.h"
#include "monitor/timing.h"
#include "profile/profile_recorder.h"
#include "runtimes/nccl/call_log.h"
#include "slow/timelines.h"

namespace torchbpf::engine {
namespace {

constexpr Nanos kDrainInterval = 50 * kMillisecond;
// Waking up, with cold caches, costs more than the events do. `slow` rests this long if it then expects to find no more
// than a small part of the buffer in use.
constexpr Nanos kLongestDrainInterval = 500 * kMillisecond;
constexpr int64_t kBytesPerDrain = 2 << 20;

// Runs a recorder under a monitor, until the time is up, the job ends, the caller says stop or the recorder is full.
class TimedRecording : private LiveSource, private MonitorClient {
 public:
  TimedRecording(Capturer& capturer, ProfileRecorder& recorder, Nanos duration, const Hooks& hooks)
      : LiveSource(capturer),
        capturer_(capturer),
        recorder_(recorder),
        duration_(duration),
        hooks_(hooks),
        mode_(clock_, duration,
              recorder.logs() ? timing::kCostsBetweenInspectionsOfSlow : timing::kCostsBetweenInspectionsOfFlames) {}

  absl::Status Run(std::function<void(const Snapshot& history)> on_inspection) {
    on_inspection_ = std::move(on_inspection);
    absl::Status status = Monitor(mode_, *this, clock_, *this).Run();
    if (recorder_.lost() > 0) hooks_.on_note(Count(recorder_.lost(), "wait") + " came too fast to be recorded");
    return status;
  }

 private:
  absl::StatusOr<Inspection> TakeInspection() override {
    return std::exchange(started_, true) ? recorder_.TakeInspection() : recorder_.Start();
  }

  // The mode stops instead, after a last inspection.
  bool ShouldStop() override { return false; }

  absl::Status OnInspection(const Monitor& monitor, const Changes& /*changes*/) override {
    if (monitor.inspections_taken() == 1) {
      hooks_.on_note(absl::StrCat("recording for ", FormatDuration(duration_),
                                  capturer_.tracer() != nullptr ? "" : ", by sampling, as ",
                                  capturer_.bpf_refusal().message()));
    }
    if (monitor.job_ended() && monitor.inspections_taken() > 1) hooks_.on_note("the job has ended");
    on_inspection_(monitor.history());
    return absl::OkStatus();
  }

  absl::Status Wait(Monitor& /*monitor*/, Nanos until) override {
    hooks_.while_recording(mode_.elapsed(), duration_);
    SleepFor(std::min({rest_, recorder_.LongestRest(), until - clock_.Now()}));
    capturer_.Tick();
    const int64_t bytes = std::max<int64_t>(recorder_.Drain(), 1);
    if (recorder_.logs()) rest_ = std::clamp(rest_ * kBytesPerDrain / bytes, kDrainInterval, kLongestDrainInterval);
    if (recorder_.wants_inspection()) mode_.InspectSoon();
    if (recorder_.full()) hooks_.on_note("the job's threads switch so often that the recording ends here");
    if (recorder_.full() || hooks_.should_stop()) mode_.EndNow();
    return absl::OkStatus();
  }

  Capturer& capturer_;
  ProfileRecorder& recorder_;
  Nanos duration_;
  const Hooks& hooks_;
  SystemClock clock_;
  RecordMode mode_;
  std::function<void(const Snapshot&)> on_inspection_;
  Nanos rest_ = kDrainInterval;
  bool started_ = false;
};

bool HasAllRanksOf(const Inspection& before, const Inspection& inspection) {
  const auto live = [](const Inspection& of) { return std::ranges::count(of.ranks, Rank::State::kLive, &Rank::state); };
  return !inspection.threads.empty() && live(inspection) >= live(before);
}

void AddGapsOfTimelines(Capturer& capturer, const ProfileRecorder& recorder, Inspection& last) {
  // Those are doubts about threads that loop, as those of a moving job always do.
  std::erase_if(last.gaps, [](const Gap& gap) { return gap.code == GapCode::kWithoutBpf && gap.could_hide_finding; });
  if (capturer.tracer() == nullptr) {
    last.gaps.push_back(
        {GapCode::kWithoutBpf, "a rank that waits for one of its own threads or workers is named in their place"});
    if (!last.devices.empty() && !MayUsePerfEvents()) {
      last.gaps.push_back({GapCode::kWithoutBpf,
                           "without perf events, a rank that spins for its GPU cannot be told from one that works", 0,
                           true});
    }
  }
  if (recorder.lost() > 0) {
    last.gaps.push_back({GapCode::kEventsLost, "some waits came too fast to be recorded, and count as work", 0, true});
  }
}

}  // namespace

absl::StatusOr<Profile> RecordProfile(const JobOptions& job, Nanos duration, bool wall, const Hooks& hooks) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(job, hooks, /*with_profiler=*/true);
  if (!capturer.ok()) return capturer.status();
  (*capturer)->FollowLifecycle();
  ProfileRecorder recorder(**capturer, wall);
  const absl::Status status = TimedRecording(**capturer, recorder, duration, hooks).Run([](const Snapshot&) {});
  return status.ok() ? absl::StatusOr<Profile>(recorder.Finish()) : status;
}

absl::StatusOr<Snapshot> RecordTimelines(const JobOptions& job, Nanos duration, const Hooks& hooks) {
  const absl::StatusOr<std::unique_ptr<Capturer>> attached = AttachTo(job, hooks, /*with_profiler=*/true);
  if (!attached.ok()) return attached.status();
  Capturer& capturer = **attached;
  // It finds the libraries in which to plant the probe.
  if (const absl::Status status = capturer.TakeInspection().status(); !status.ok()) return status;
  capturer.ArmOnly(nccl::kCallProbe);

  ScheduleLog log;
  ProfileRecorder recorder(capturer, /*wall=*/true, &log);
  // If the job ends meanwhile, it is judged up to the last inspection that had all of it.
  Snapshot snapshot;
  Nanos start = 0;
  const absl::Status status = TimedRecording(capturer, recorder, duration, hooks).Run([&](const Snapshot& history) {
    const Inspection& inspection = history.inspections.back();
    if (snapshot.inspections.empty()) {
      start = inspection.time_ns;
    } else if (!HasAllRanksOf(snapshot.inspections.back(), inspection)) {
      return;
    }
    log.AddInspection(inspection, capturer.readings());
    snapshot = history;
  });
  if (!status.ok()) return status;
  recorder.Finish();
  std::vector<Timeline> timelines;
  if (snapshot.inspections.size() > 1) {
    timelines = TimelinesOf(log.Finish(start, Profiler::kTimerPeriod), snapshot.inspections.back());
  }
  if (timelines.empty()) {
    return absl::NotFoundError("the job ended before its pace could be seen. Attach while it is training.");
  }

  // The recording's inspections are too far apart to confirm a hang that began during it, and do not ask what a loop
  // polls.
  absl::StatusOr<Snapshot> after = InspectUntilVerdict(capturer, job.threshold, hooks);
  if (!after.ok()) return after;
  if (HasAllRanksOf(snapshot.inspections.back(), after->inspections.back())) snapshot = *std::move(after);
  snapshot.threshold_ns = job.threshold;
  snapshot.inspections.back().timelines = std::move(timelines);
  AddGapsOfTimelines(capturer, recorder, snapshot.inspections.back());
  return snapshot;
}

}  // namespace torchbpf::engine

#include "cli/record.h"

#include <algorithm>

#include "base/text.h"
#include "base/time.h"
#include "base/version.h"
#include "cli/console.h"
#include "cli/live_source.h"
#include "host/perf_stacks.h"
#include "monitor/clock.h"
#include "runtimes/nccl/call_log.h"
#include "slow/timelines.h"

namespace torchbpf {
namespace {

constexpr Nanos kDrainInterval = 50 * kMillisecond;
// Waking up costs more than a few events do. `slow` rests this long if it then expects no more than the buffer holds
// of the largest.
constexpr Nanos kLongestDrainInterval = 400 * kMillisecond;
constexpr int kEventsPerDrain = 200;
constexpr Nanos kLookInterval = kSecond;
constexpr int kCostsBetweenLooks = 400;
constexpr int kCostsBetweenLooksOfSlow = 2000;  // It needs them only for threads that are new.
constexpr int kCostsBetweenUrgentLooks = 40;
constexpr int kBarWidth = 30;

void ShowRecording(Nanos elapsed, Nanos duration) {
  const auto done =
      static_cast<int>(kBarWidth * std::min(static_cast<double>(elapsed) / static_cast<double>(duration), 1.0));
  ShowStatus(absl::StrCat("Recording [", std::string(done, '#'), std::string(kBarWidth - done, '.'), "] ",
                          elapsed / kSecond, "s of ", FormatDuration(duration), "; Ctrl-C keeps what there is"));
}

size_t LiveRanks(const Look& look) { return std::ranges::count(look.ranks, Rank::State::kLive, &Rank::state); }

}  // namespace

absl::Status RecordFor(Nanos duration, Capturer& capturer, ProfileRecorder& recorder,
                       const std::function<void(Look)>& on_look) {
  Say(absl::StrCat("recording for ", FormatDuration(duration), capturer.tracer() != nullptr ? "" : ", by sampling, as ",
                   capturer.bpf_refusal().message()));
  const Nanos start = MonotonicNow();
  Nanos looked_at = start;
  LookCost cost;
  const int costs_between_looks = recorder.logs() ? kCostsBetweenLooksOfSlow : kCostsBetweenLooks;
  Nanos rest = kDrainInterval;
  for (Nanos now = start; now - start < duration && !StopRequested(); now = MonotonicNow()) {
    if (recorder.full()) {
      Say("the job's threads switch so often that the recording ends here");
      break;
    }
    ShowRecording(now - start, duration);
    if (now - looked_at >= (recorder.wants_look() ? kCostsBetweenUrgentLooks * cost.usual()
                                                  : std::max(kLookInterval, costs_between_looks * cost.usual()))) {
      const Nanos before = ThreadCpuTime();
      absl::StatusOr<Look> look = recorder.TakeLook();
      if (!look.ok()) return look.status();
      if (look->threads.empty()) {
        Say("the job has ended");
        break;
      }
      cost.Add(ThreadCpuTime() - before);
      looked_at = now;
      if (on_look) on_look(*std::move(look));
    }
    SleepFor(std::min({rest, recorder.LongestRest(), start + duration - MonotonicNow()}));
    capturer.Tick();
    const int events = std::max(recorder.Drain(), 1);
    if (recorder.logs()) rest = std::clamp(rest * kEventsPerDrain / events, kDrainInterval, kLongestDrainInterval);
  }
  ShowStatus("");
  if (recorder.lost() > 0) Say(absl::StrCat(Count(recorder.lost(), "wait"), " came too fast to be recorded"));
  return absl::OkStatus();
}

absl::StatusOr<Snapshot> RecordTimelines(CaptureOptions capture, Nanos duration) {
  capture.profiles = true;
  const absl::StatusOr<std::unique_ptr<Capturer>> attached = AttachTo(capture);
  if (!attached.ok()) return attached.status();
  Capturer& capturer = **attached;
  capturer.ListAllConnections(capture.for_merging);
  absl::StatusOr<Look> look = capturer.TakeLook();
  if (!look.ok()) return look.status();
  capturer.ArmOnly(nccl::kCallProbe);

  ScheduleLog log;
  ProfileRecorder recorder(capturer, /*wall=*/true, &log);
  Snapshot snapshot{
      .host = HostName(), .threshold_ns = capture.threshold, .looks = {*std::move(look)}, .captured_by = Version()};
  // If the job ends meanwhile, it is judged up to the last look that had all of it.
  const auto keep = [&](Look next) {
    if (next.threads.empty() || LiveRanks(next) < LiveRanks(snapshot.looks.back())) return;
    log.AddLook(next, capturer.readings().job);
    if (snapshot.looks.size() == 2) snapshot.looks.erase(snapshot.looks.begin());
    snapshot.looks.push_back(std::move(next));
  };
  look = recorder.Start();
  if (!look.ok()) return look.status();
  const Nanos start = look->time_ns;
  keep(*std::move(look));
  if (const absl::Status status = RecordFor(duration, capturer, recorder, keep); !status.ok()) return status;
  look = recorder.TakeLook();
  if (!look.ok()) return look.status();
  keep(*std::move(look));
  recorder.Finish();

  Look& last = snapshot.looks.back();
  if (last.time_ns > start) last.timelines = TimelinesOf(log.Finish(start, Profiler::kTimerPeriod), last);
  if (last.timelines.empty()) {
    return absl::NotFoundError("the job ended before its pace could be seen. Attach while it is training.");
  }
  // A moving job is what `slow` is for, and it does not ask what a loop polls.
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
  snapshot.unix_time = SystemClock().UnixTime();
  return snapshot;
}

}  // namespace torchbpf

#include "cli/observe.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "kernel/requirements.h"
#include "monitor/monitor.h"
#include "monitor/once_mode.h"
#include "monitor/watch_mode.h"
#include "profile/profile_recorder.h"
#include "report/text.h"

namespace torchbpf {
namespace {

// Shows how much longer a verdict may take.
class Countdown : public MonitorClient {
 public:
  explicit Countdown(const OnceMode& mode) : mode_(mode) {}

  absl::Status OnLook(const Monitor& /*monitor*/, const Changes& /*changes*/) override { return absl::OkStatus(); }
  bool ShouldStop() override { return StopRequested(); }

  absl::Status Wait(Monitor& monitor, Nanos until) override {
    if (monitor.looks_taken() >= 2) {
      const Nanos left = std::max<Nanos>(mode_.deadline() - MonotonicNow(), 0);
      ShowStatus(absl::StrCat("Watching whether a wait lasts; at most ", FormatDuration(left), " more"));
    }
    SleepFor(until - MonotonicNow());
    return absl::OkStatus();
  }

 private:
  const OnceMode& mode_;
};

absl::StatusOr<int> FollowSource(LiveSource source, const CaptureOptions& options, const ReportOptions& output,
                                 const FollowHooks& hooks) {
  const SystemClock clock;
  WatchMode mode(source, options.threshold);
  WatchPrinter printer(source, options, output, hooks);
  Monitor monitor(mode, source, clock, printer);
  if (const absl::Status status = monitor.Run(); !status.ok()) return status;
  if (monitor.job_ended()) {
    Say(WasHung(monitor.report()) ? "the job has ended: it died hung" : "the job has ended");
  }
  // A script goes by the last line, whose threads must be where they are now.
  if (!monitor.job_ended() && monitor.report().findings.empty() && monitor.looks_taken() > 2 &&
      output.format == Format::kJson) {
    if (const absl::Status status = PrintReport(monitor.report(), output); !status.ok()) return status;
  }
  if (const std::string probes = RenderProbes(source.ProbeStatuses()); !probes.empty()) Say("probes: " + probes);
  ShowStatus("");
  return ExitStatusOf(monitor.report());
}

}  // namespace

absl::StatusOr<Snapshot> ObserveOnce(const CaptureOptions& options) {
  const bool exist = std::ranges::all_of(options.pids, [](int pid) { return ResolvePid(pid).ok(); });
  if (exist && !CheckPrivileges().ok()) {
    if (absl::StatusOr<Snapshot> snapshot = ObserveThroughDaemon(options); snapshot.ok()) return snapshot;
  }
  return ObserveDirectly(options);
}

absl::StatusOr<Snapshot> ObserveDirectly(const CaptureOptions& options) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(options);
  if (!capturer.ok()) return capturer.status();
  LiveSource source(**capturer);
  source.ListAllConnections(options.for_merging);
  const SystemClock clock;
  OnceMode mode(source, clock, options.threshold);
  Countdown countdown(mode);
  Monitor monitor(mode, source, clock, countdown);
  if (const absl::Status status = monitor.Run(); !status.ok()) return status;
  ShowStatus("");
  Snapshot snapshot = std::move(monitor).history();
  if (StopRequested()) {
    snapshot.looks.back().gaps.push_back(
        {GapCode::kInterrupted, "the look was interrupted before every wait could be judged"});
  }
  return snapshot;
}

absl::StatusOr<int> Follow(const CaptureOptions& options, const ReportOptions& output, const FollowHooks& hooks) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(options);
  if (!capturer.ok()) return capturer.status();
  if (options.flamegraph.empty()) return FollowSource(LiveSource(**capturer), options, output, hooks);
  FlameFile file(options.flamegraph);
  ProfileRecorder recorder(**capturer, /*wall=*/false);
  absl::Status status = file.Create();
  if (status.ok()) status = recorder.Start().status();
  if (!status.ok()) return status;
  absl::StatusOr<int> verdict = FollowSource(LiveSource(**capturer, &recorder), options, output, hooks);
  status = file.Write(recorder.Finish(), {.all_threads = output.all_threads});
  return status.ok() ? verdict : status;
}

}  // namespace torchbpf

#include <algorithm>
#include <ctime>

#include "absl/strings/str_cat.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "cluster/unseen.h"
#include "kernel/requirements.h"

namespace torchbpf {
namespace {

constexpr Nanos kShortestInterval = 100 * kMillisecond;
constexpr int kLooksForASleeper = 5;
constexpr Nanos kLongestInterval = 500 * kMillisecond;

absl::Status LookAgain(Capturer& capturer, Nanos interval, Snapshot& snapshot) {
  if (!snapshot.looks.empty()) SleepFor(snapshot.looks.back().time_ns + interval - MonotonicNow());
  absl::StatusOr<Look> look = capturer.TakeLook();
  if (!look.ok()) return look.status();
  if (snapshot.looks.size() == 2) snapshot.looks.erase(snapshot.looks.begin());
  snapshot.looks.push_back(*std::move(look));
  return absl::OkStatus();
}

// Such a wait can become a finding only beside the snapshots of other hosts, so it has to be seen to grow old here.
bool WaitsForOtherHosts(const Look& look, Nanos at_least, Nanos threshold) {
  const auto ripening = [&](const Thread& thread) {
    const std::optional<Nanos> waited = WaitForRanks(look, thread);
    return waited >= at_least && waited < threshold;
  };
  return std::ranges::any_of(look.threads, ripening) && !UnseenRanks(look).empty();
}

}  // namespace

absl::StatusOr<std::unique_ptr<Capturer>> AttachTo(const CaptureOptions& options) {
  std::vector<int> pids;
  for (const int id : options.pids) {
    const absl::StatusOr<int> pid = ResolvePid(id);
    if (!pid.ok()) return pid.status();
    if (*pid != id) Say(absl::StrCat(id, " is a thread of process ", *pid, "; watching that process"));
    pids.push_back(*pid);
  }
  CatchStopSignals();
  return Capturer::Attach(pids, options.budget, !options.flamegraph.empty());
}

absl::StatusOr<Snapshot> ObserveOnce(const CaptureOptions& options) {
  const bool exist = std::ranges::all_of(options.pids, [](int pid) { return ResolvePid(pid).ok(); });
  if (exist && !CheckPrivileges().ok()) return ObserveThroughDaemon(options);
  const absl::StatusOr<std::unique_ptr<Capturer>> attached = AttachTo(options);
  if (!attached.ok()) return attached.status();
  Capturer& capturer = **attached;
  capturer.ListAllConnections(options.for_merging);
  Snapshot snapshot{.host = HostName(), .unix_time = std::time(nullptr), .threshold_ns = options.threshold};
  if (const absl::Status status = LookAgain(capturer, 0, snapshot); !status.ok()) return status;

  const Nanos start = snapshot.looks[0].time_ns;
  Nanos deadline = start + options.threshold + kSecond;
  // Only what was already waiting at this look is waited for; a busy job always has some newer wait.
  std::optional<Nanos> baseline;
  for (int looks = 1;; ++looks) {
    const Nanos now = snapshot.looks.back().time_ns;
    const Nanos interval = std::clamp(std::min((now - start) / 4, deadline - now), kShortestInterval, kLongestInterval);
    if (const absl::Status status = LookAgain(capturer, interval, snapshot); !status.ok()) return status;
    const Look& look = snapshot.looks.back();
    const std::vector<Finding> findings = Analyze(snapshot, options.threshold).findings;
    // A culprit that sleeps may be about to show that it polls for a lock file, which is the better answer.
    const auto unripe = [&](const Finding& finding) {
      const bool sleeps = !finding.culprits.empty() && finding.culprits[0].wait_kind == "sleep";
      return finding.provisional || (sleeps && capturer.undecided() && looks < kLooksForASleeper);
    };
    if (!findings.empty() && std::ranges::none_of(findings, unripe)) break;
    if (look.threads.empty() || StopRequested()) break;
    if (look.time_ns >= deadline && looks > 2) break;

    if (looks == 1) {
      capturer.ArmSyscalls();
      SleepFor(kShortestInterval);  // For them to see something.
      // On a crowded host, a slow start must not use up the time in which a wait was to be seen growing old.
      deadline = std::max(deadline, MonotonicNow() + options.threshold + kLongestInterval);
    } else if (!baseline || (capturer.undecided() && findings.empty())) {
      baseline = look.time_ns;
    } else if (findings.empty() && !WaitsForOtherHosts(look, look.time_ns - *baseline, options.threshold) &&
               Analyze(look, look, std::min(look.time_ns - *baseline, options.threshold)).findings.empty()) {
      break;
    }
    ShowStatus(absl::StrCat("Watching whether a wait lasts; at most ",
                            FormatDuration(std::max<Nanos>(deadline - look.time_ns, 0)), " more"));
  }
  if (StopRequested()) {
    snapshot.looks.back().gaps.push_back(
        {"interrupted", "the look was interrupted before every wait could be judged", 0, true});
  }
  ShowStatus("");
  return snapshot;
}

}  // namespace torchbpf

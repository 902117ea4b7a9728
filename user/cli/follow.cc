#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "capture/recorder.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "cli/observe.h"
#include "report/terminal.h"
#include "report/text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr Nanos kTick = 100 * kMillisecond;
constexpr Nanos kUsualInterval = kSecond;
constexpr Nanos kLongestInterval = 5 * kSecond;
constexpr int kIntervalsPerLookCost = 200;  // So that looking takes at most 0.5% of a core.

// What makes a finding the same from one look to the next. Ages and a running culprit's line do not count.
using Identity = std::pair<FindingKind, std::set<std::pair<int, int>>>;

Identity IdentityOf(const Finding& finding) {
  Identity identity(finding.kind, {});
  for (const Entry& culprit : finding.culprits) identity.second.emplace(culprit.pid, culprit.tid);
  return identity;
}

struct Verdict {
  std::map<Identity, std::set<int>> waiters;
  std::set<std::pair<std::string, int>> blind_spots;

  explicit Verdict(const Report& report) {
    for (const Finding& finding : report.findings) {
      std::set<int>& tids = waiters[IdentityOf(finding)];
      for (const Entry& waiter : finding.waiters) tids.insert(waiter.tid);
    }
    for (const Gap& gap : report.gaps) {
      if (gap.could_hide_finding) blind_spots.emplace(gap.code, gap.pid);
    }
  }

  bool HasNewFinding(const Verdict& old) const {
    return std::ranges::any_of(waiters, [&](const auto& finding) { return !old.waiters.contains(finding.first); });
  }
  bool operator==(const Verdict&) const = default;
};

// Prints a new finding at once, and any other change when a second look agrees.
class Announcer {
 public:
  explicit Announcer(const ReportOptions& options) : options_(options) {}

  const Report& standing() const { return standing_; }
  bool unsure() const { return candidate_.has_value(); }

  absl::Status Consider(Report report) {
    const Verdict verdict(report);
    const Verdict old(standing_);
    if (verdict != old && !verdict.HasNewFinding(old) && std::exchange(candidate_, verdict) != verdict) {
      return absl::OkStatus();
    }
    candidate_.reset();
    if (verdict != old) return Announce(std::move(report));
    standing_ = std::move(report);
    return absl::OkStatus();
  }

  absl::Status Announce(Report report) {
    const Report old = std::exchange(standing_, std::move(report));
    if (options_.format == Format::kJson) return PrintReport(standing_, options_);
    const Verdict verdict(standing_);
    const std::string time = absl::FormatTime("[%H:%M:%S]", absl::Now(), absl::LocalTimeZone());
    const bool worth_a_page = !verdict.waiters.empty() || !verdict.blind_spots.empty();
    std::string text;
    for (const Finding& finding : old.findings) {
      if (verdict.waiters.contains(IdentityOf(finding))) continue;
      absl::StrAppend(&text, "\n", time, " Cleared: the ", NameOf(finding.kind), " in which ",
                      Printable(finding.summary), ".\n");
    }
    if (worth_a_page) absl::StrAppend(&text, "\n", time, "\n");
    const absl::Status status = Print(text);
    return status.ok() && worth_a_page ? PrintReport(standing_, options_) : status;
  }

 private:
  const ReportOptions& options_;
  Report standing_;
  std::optional<Verdict> candidate_;
};

class Follower {
 public:
  // `recorder` may be null.
  Follower(Capturer& capturer, Recorder* recorder, const CaptureOptions& options, const ReportOptions& output,
           const FollowHooks& hooks)
      : capturer_(capturer), recorder_(recorder), options_(options), hooks_(hooks), announcer_(output) {}

  absl::StatusOr<int> Run() {
    absl::Status status = Start();
    while (status.ok() && !StopRequested() && !Ended()) {
      Pause();
      if (!StopRequested()) status = Step();
    }
    if (!status.ok()) return status;
    const std::string probes = RenderProbes(capturer_.ProbeStatuses());
    if (Ended()) {
      if (!announcer_.standing().findings.empty()) {
        status = announcer_.Announce(Analyze({}, {.gaps = look_.gaps, .probes = look_.probes}, options_.threshold));
      }
      Say("the job has ended");
    }
    if (!probes.empty()) Say("probes: " + probes);
    ShowStatus("");
    if (!status.ok()) return status;
    return ExitStatusOf(announcer_.standing());
  }

 private:
  bool Ended() const { return look_.threads.empty() || hooks_.job_ended(); }

  absl::StatusOr<Look> TakeLook() { return recorder_ != nullptr ? recorder_->TakeLook() : capturer_.TakeLook(); }

  absl::Status Start() {
    // The first look comes before any probe: planting one takes the target's memory-map lock.
    absl::StatusOr<Look> first = TakeLook();
    if (!first.ok()) return first.status();
    capturer_.ArmEverything();
    while (MonotonicNow() < first->time_ns + kTick) capturer_.Rest(first->time_ns + kTick - MonotonicNow());
    absl::StatusOr<Look> second = TakeLook();
    if (!second.ok()) return second.status();
    look_ = *std::move(second);
    Say(absl::StrCat("watching pid ", absl::StrJoin(options_.pids, ", "), " and its descendants; threshold ",
                     FormatDuration(options_.threshold)));
    absl::Status status = announcer_.Announce(Analyze(*first, look_, options_.threshold));
    hooks_.on_armed();
    return status;
  }

  void Pause() {
    for (Nanos left = 0;
         (left = look_.time_ns + interval_ - MonotonicNow()) > 0 && !StopRequested() && !hooks_.job_ended();) {
      if (hooks_.status_line) {
        ShowStatus(absl::StrCat("watching ", FormatDuration((MonotonicNow() - start_) / kSecond * kSecond + kSecond),
                                " | ", RenderStatus(announcer_.standing())));
      }
      capturer_.Rest(left);
      if (recorder_ != nullptr) recorder_->Drain();
    }
  }

  absl::Status Step() {
    const Nanos cpu_before = ThreadCpuTime();
    absl::StatusOr<Look> look = TakeLook();
    if (!look.ok()) return look.status();
    const Look before = std::exchange(look_, *std::move(look));
    if (look_.threads.empty()) return absl::OkStatus();
    for (const ProbeStatus& probe : look_.probes) {
      if (probe.state != "off_budget" || !announced_off_.insert(probe.name).second) continue;
      Say(absl::StrCat("the ", probe.name,
                       " probe is over --overhead-budget, and is off while the job makes progress"));
    }
    absl::Status status = announcer_.Consider(Analyze(before, look_, options_.threshold));
    // One quick look settles a suspicion. A job that always looks suspicious for an instant must not get more.
    const bool suspicious =
        announcer_.unsure() ||
        Verdict(Analyze(look_, look_, options_.threshold)).HasNewFinding(Verdict(announcer_.standing()));
    cost_.Add(ThreadCpuTime() - cpu_before);
    const Nanos affordable = kIntervalsPerLookCost * cost_.usual();
    const Nanos longest = std::clamp(options_.threshold / 4, kTick, kLongestInterval);
    interval_ =
        suspicious && interval_ != kTick ? kTick : std::clamp(affordable, std::min(longest, kUsualInterval), longest);
    return status;
  }

  Capturer& capturer_;
  Recorder* recorder_;
  const CaptureOptions& options_;
  const FollowHooks& hooks_;
  Announcer announcer_;
  Look look_;
  Nanos start_ = MonotonicNow();
  Nanos interval_ = kTick;
  LookCost cost_;
  std::set<std::string> announced_off_;
};

}  // namespace

absl::StatusOr<int> Follow(const CaptureOptions& options, const ReportOptions& output, const FollowHooks& hooks) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = AttachTo(options);
  if (!capturer.ok()) return capturer.status();
  if (options.flamegraph.empty()) return Follower(**capturer, nullptr, options, output, hooks).Run();
  FlameFile file(options.flamegraph);
  Recorder recorder(**capturer, /*wall=*/false);
  absl::Status status = file.Create();
  if (status.ok()) status = recorder.Start();
  if (!status.ok()) return status;
  absl::StatusOr<int> verdict = Follower(**capturer, &recorder, options, output, hooks).Run();
  status = file.Write(recorder.Finish(), {.all_threads = output.all_threads});
  return status.ok() ? verdict : status;
}

}  // namespace torchbpf

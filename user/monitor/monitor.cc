#include "monitor/monitor.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "base/version.h"
#include "monitor/group_timeouts.h"
#include "monitor/premature.h"
#include "monitor/timing.h"

namespace torchbpf {
namespace {

auto HidingGapsOf(const Report& report) {
  std::set<std::pair<std::string, int>> gaps;
  for (const Gap& gap : report.gaps) {
    if (gap.could_hide_finding) gaps.emplace(gap.code.name(), gap.pid);
  }
  return gaps;
}

}  // namespace

Monitor::Monitor(Mode& mode, InspectionSource& source, const Clock& clock, MonitorClient& client)
    : mode_(mode),
      source_(source),
      clock_(clock),
      client_(client),
      settings_(mode.settings()),
      history_{.host = source.Host(), .threshold_ns = settings_.threshold, .captured_by = Version()},
      progress_(settings_.threshold) {}

bool Monitor::Finished() {
  return inspections_taken_ >= 2 && (mode_.finished() || job_ended() || client_.ShouldStop());
}

absl::Status Monitor::Run() {
  mode_.Start();
  absl::Status status = InspectNow();
  for (Nanos last_success = clock_.Now(); status.ok() && !Finished();) {
    status = mode_.OnWake();
    const bool last = client_.ShouldStop() ? inspections_taken_ < 2 : !job_over_ && client_.JobHasEnded();
    if (status.ok() && (last || clock_.Now() >= NextInspection())) status = InspectNow();
    if (status.ok() && !Finished()) status = client_.Wait(*this, std::min(NextInspection(), mode_.next_wake()));
    if (status.ok()) {
      last_success = clock_.Now();
    } else if (clock_.Now() - last_success < timing::kLongestFailure) {
      status = client_.OnFailure(status);
    }
  }
  return status;
}

absl::Status Monitor::InspectNow() {
  const Nanos cpu_before = clock_.CpuTime();
  // Asked first, so that the inspection is one from after the end.
  const bool told_of_end = client_.JobHasEnded();
  absl::StatusOr<Inspection> taken = source_.TakeInspection();
  if (!taken.ok()) return taken.status();
  if (history_.inspections.size() == settings_.inspections_kept) {
    history_.inspections.erase(history_.inspections.begin());
  }
  const Inspection& inspection = history_.inspections.emplace_back(*std::move(taken));
  history_.unix_time = clock_.UnixTime();
  job_over_ = settings_.ends_with_job && (told_of_end || inspection.threads.empty());

  Changes changes;
  Report report;
  std::vector<Finding> suspected;  // What a second inspection could confirm.
  const bool compares = ++inspections_taken_ >= 2 && settings_.analyses;
  if (compares) {
    if (settings_.quick_second_inspection) suspected = Analyze(inspection, inspection, settings_.threshold).findings;
    report = Analyze(history_, settings_.threshold);
  }
  std::vector<Finding> findings = std::move(report.findings);
  if (!job_over_) {
    std::erase_if(findings, [&](const Finding& finding) {
      return findings_.IsNew(finding) && IsPremature(finding, inspection, settings_.threshold);
    });
  }
  if (settings_.heeds_timeouts && compares) AddFindingsBeforeTimeouts(history_, findings);
  const auto status_of = [this](int pid) {
    const std::optional<int> status = source_.WaitStatusOf(pid);
    return !status && client_.JobHasSucceeded() ? 0 : status;
  };
  changes.hangs = findings_.Update(inspection, findings, {.job_ended = job_over_, .exit_statuses = status_of});
  if (settings_.tracks_progress) changes.jobs_without_progress = progress_.Update(inspection, report);
  if (!settings_.keeps_report) {
    changes.progress = std::move(report);
  } else if (compares) {
    changes.report = UpdateReport(std::move(report), changes.hangs);
  }

  absl::Status status = client_.OnInspection(*this, changes);
  mode_.AfterInspection({inspection, findings, inspections_taken_, clock_.CpuTime() - cpu_before});
  PlanExtraInspection(inspection.time_ns, suspected);
  return status;
}

bool Monitor::UpdateReport(Report report, const HangChanges& changes) {
  ended_hangs_.insert(ended_hangs_.end(), changes.ended.begin(), changes.ended.end());
  const bool stands_still = report.progress.state == ProgressState::kStill &&
                            report.progress.quiet_ns >= settings_.threshold + timing::kStillPastThreshold;
  const bool moves = report.progress.state != ProgressState::kStill;
  // A finding says more, so this waits until one has had its time.
  const bool other_progress = (stands_still || moves) && std::exchange(stands_still_, stands_still) != stands_still &&
                              hangs().empty() && !job_over_;
  const bool news =
      inspections_taken_ == 2 || changes.any() || other_progress || (job_ended() && !ended_hangs_.empty());
  // A job that has ended shows nothing, which does not mean that its gaps were harmless.
  if (!news && history_.inspections.back().threads.empty()) return false;
  const HidingGaps gaps = HidingGapsOf(report);
  const bool other_gaps = gaps != HidingGapsOf(report_);
  if (!news && other_gaps && std::exchange(unconfirmed_gaps_, gaps) != gaps) return false;
  unconfirmed_gaps_.reset();
  report_ = std::move(report);
  ListFindings();
  report_.job_ended = job_ended();
  return news || other_gaps;
}

void Monitor::ListFindings() {
  std::vector<const Hang*> listed;
  for (const Hang& hang : hangs()) {
    if (!hang.replaced) listed.push_back(&hang);
  }
  for (const Hang& hang : ended_hangs_) listed.push_back(&hang);
  std::ranges::stable_sort(listed, {}, [](const Hang* hang) { return hang->finding.kind; });
  report_.findings.clear();
  finding_ids_.clear();
  for (const Hang* hang : listed) {
    report_.findings.push_back(hang->finding);
    finding_ids_.push_back(hang->id);
  }
}

void Monitor::PlanExtraInspection(Nanos now, const std::vector<Finding>& suspected) {
  // One quick inspection settles a suspicion. A job that always looks suspicious for an instant must not get more.
  hurried_ = settings_.quick_second_inspection && !hurried_ && (unconfirmed_gaps_ || findings_.Unsettled(suspected));
  extra_inspection_ =
      std::min(hurried_ ? now + timing::kQuickInspection : kNever, findings_.next_inspection().value_or(kNever));
  if (settings_.heeds_timeouts && settings_.analyses) {
    extra_inspection_ = std::min(extra_inspection_, NextTimeout(history_.inspections.back(), settings_.threshold));
  }
  if (const std::optional<Nanos> due = progress_.next()) {
    extra_inspection_ = std::min(extra_inspection_, std::max(*due, now + timing::kLeastBetweenThresholdInspections));
  }
}

}  // namespace torchbpf

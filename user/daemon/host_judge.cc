#include "daemon/host_judge.h"

#include <algorithm>

#include "analysis/analysis.h"
#include "base/random_name.h"
#include "cluster/merge.h"
#include "cluster/one_job.h"
#include "monitor/own_processes.h"
#include "snapshot/snapshot_file.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

void ExcuseWaitsBehindOtherHosts(Report& report) {
  if (report.progress.state != ProgressState::kMoving) return;
  std::erase_if(report.findings, [&](const Finding& finding) {
    return finding.kind == FindingKind::kStall && std::ranges::none_of(finding.waiters, [&](const Entry& waiter) {
             return waiter.must_end && waiter.waited_ns >= timing::kThresholdsBehindAnotherHost * report.threshold_ns;
           });
  });
}

}  // namespace

std::optional<MergedVerdict> HostJudge::OnInspection(Nanos now, bool may_confirm) {
  countdown_.OnInspection(now, kill_after_);
  std::optional<MergedVerdict> verdict;
  if (asked_at_) {
    const bool overdue = now - *asked_at_ > timing::kHostsAnswerWithin;
    if (Collect() || overdue) verdict = Judge();
    if (overdue || (verdict && !verdict->ruling.ranks_unseen)) {
      Conclude(verdict, now, may_confirm);
    } else {
      verdict.reset();
    }
  }
  if (!asked_at_ && !notice_.end && (now >= next_question_ || (countdown_.has_run_out() && may_confirm))) Ask(now);
  if (!posted_) trouble_ = notices_.Post(notice_);
  posted_ = trouble_.ok();
  // An order that goes out late would rest on old shares.
  if (!posted_ && std::exchange(notice_.end, false)) countdown_.Restart();
  return verdict;
}

void HostJudge::Ask(Nanos now) {
  notice_.question = RandomName();
  asked_at_ = now;
  posted_ = false;
}

// Returns whether another share has come.
bool HostJudge::Collect() {
  const auto is_known = [&](absl::string_view member) { return shares_.contains(std::string(member)); };
  for (auto& [member, answer] : notices_.Answers(notice_.question, is_known)) shares_[member] = {std::move(answer)};
  std::map<std::string, Share*, std::less<>> unread;
  for (auto& [member, share] : shares_) {
    if (!share.snapshot) unread[share.answer.incident] = &share;
  }
  if (unread.empty()) return false;
  const auto is_unread = [&](absl::string_view name) { return unread.contains(name); };
  bool any = false;
  for (const auto& [name, bytes] : folder_.Get("", is_unread).value_or(SharedFolder::Files())) {
    absl::StatusOr<Snapshot> snapshot = ParseSnapshot(bytes);
    Share& share = *unread.at(name);
    if (!snapshot.ok() || snapshot->inspections.back().time_ns < share.answer.inspection_time) continue;
    snapshot->inspections.erase(snapshot->inspections.begin(), snapshot->inspections.end() - 2);
    share.snapshot = *std::move(snapshot);
    any = true;
  }
  return any;
}

// Nothing unless the job has this member's share and another.
std::optional<MergedVerdict> HostJudge::Judge() const {
  std::vector<std::string> members;
  std::vector<Snapshot> all;
  for (const auto& [member, share] : shares_) {
    if (!share.snapshot) continue;
    members.push_back(member);
    all.push_back(*share.snapshot);
  }
  const auto own = std::ranges::find(members, notices_.member());
  if (own == members.end()) return std::nullopt;
  MergedVerdict verdict;
  std::vector<Snapshot> snapshots;
  std::set<Nanos> limits;
  size_t ranks_with_a_member = 0;
  for (const int index : SnapshotsOfOneJob(all, static_cast<int>(own - members.begin()))) {
    const HostAnswer& answer = shares_.at(members[index]).answer;
    verdict.members.insert(members[index]);
    snapshots.push_back(std::move(all[index]));
    limits.insert(answer.kill_after);
    ranks_with_a_member += answer.own_ranks;
  }
  if (snapshots.size() < 2) return std::nullopt;
  const std::optional<JobLabels> labels = snapshots[0].job;
  Snapshot merged = Merge(std::move(snapshots), threshold_);
  merged.job = labels;
  verdict.report = Analyze(merged, threshold_);
  ExcuseWaitsBehindOtherHosts(verdict.report);
  Ruling& ruling = verdict.ruling = RuleOn(verdict.report, merged.inspections.back());
  if (ranks_with_a_member < PidsOfRanks(merged.inspections.back()).size()) RefuseForOthersRanks(ruling);
  verdict.kill_after = limits.contains(0) ? 0 : *limits.rbegin();
  if (limits.contains(0) && std::exchange(ruling.may_end, false)) {
    ruling.obstacle = "one of its hosts has no --kill-after";
  }
  return verdict;
}

void HostJudge::Conclude(const std::optional<MergedVerdict>& verdict, Nanos now, bool may_confirm) {
  if (!verdict || verdict->members != notice_.members) countdown_.Restart();
  notice_ = {.question = notice_.question, .judged = notice_.question};
  if (verdict) {
    kill_after_ = verdict->kill_after;
    notice_.members = verdict->members;
    notice_.kind = verdict->report.findings.empty() ? "" : NameOf(verdict->report.findings[0].kind);
    notice_.hang = verdict->ruling.hang;
    notice_.end = countdown_.OnRuling(verdict->ruling, asked_at_.value_or(0)) && may_confirm;
  }
  posted_ = false;
  asked_at_.reset();
  shares_.clear();
  notices_.ClearAnswers();
  next_question_ = now + std::min(std::max((now - stopped_at_) / timing::kStopPerPause, threshold_ / 2),
                                  timing::kLongestBetweenQuestions);
}

void HostJudge::Resign() {
  notices_.ClearAnswers();
  if (!notice_.end) notices_.Withdraw();
}

}  // namespace torchbpf

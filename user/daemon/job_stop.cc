#include "daemon/job_stop.h"

#include <algorithm>

#include "base/time.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

bool HasRankZero(const Inspection& inspection, const std::set<int>& pids) {
  const auto has_joined = [&](const Rank& rank) {
    return rank.rank == 0 && !rank.secondary && pids.contains(rank.pid);
  };
  const auto is_to_join = [&](const Process& one) {
    return one.claim && one.claim->rank == 0 && pids.contains(one.pid);
  };
  return std::ranges::any_of(inspection.ranks, has_joined) || std::ranges::any_of(inspection.processes, is_to_join);
}

}  // namespace

JobStop::JobStop(SharedFolder& folder, IncidentStore& store, const WatchedJob& job, int pid, Nanos kill_after,
                 Nanos now)
    : folder_(folder),
      store_(store),
      labels_(job.labels),
      pid_(pid),
      kill_after_(kill_after),
      began_at_(now),
      share_{IncidentName::TimeNow(), job.uid, job.labels.slurm_job, job.labels.id, kStandstill},
      notices_(folder, share_) {}

void JobStop::ReadNotices(Nanos now) {
  verdict_.reset();
  absl::StatusOr<std::map<std::string, Notice>> notices = notices_.Read();
  if (!notices.ok()) return;
  std::map<std::string, Question> before = std::exchange(questions_, {});
  for (auto& [judge, notice] : *notices) {
    const Question question = before[judge].name == notice.question ? before[judge] : Question{notice.question, now};
    if (!notice.end) questions_[judge] = question;
    const bool recent = notice.end || now - question.seen_at < timing::kVerdictLasts;
    if (!recent || !notice.members.contains(notices_.member()) || (verdict_ && verdict_->end)) continue;
    if (!notice.kind.empty() && std::exchange(judged_, notice.judged) != notice.judged) KeepAsEvidence(notice);
    verdict_ = std::move(notice);
  }
}

void JobStop::KeepAsEvidence(const Notice& notice) {
  if (!evidence_ || evidence_->kind != notice.kind) {
    evidence_ = {IncidentName::TimeNow(), share_.uid, share_.slurm_job, share_.job, notice.kind};
  }
  evidence_is_saved_ = store_.Save(*evidence_, saved_).ok();
}

void JobStop::Share(const Snapshot& history, size_t own_ranks) {
  const auto is_due = [&](const auto& question) {
    return !question.second.answered && history.inspections.end()[-2].time_ns > question.second.seen_at;
  };
  if (!outdated_ && std::ranges::none_of(questions_, is_due)) return;
  Snapshot share = history;
  share.job = labels_;
  saved_ = SerializeSnapshot(share);
  trouble_ = store_.Save(share_, saved_).status();
  outdated_ = false;
  const HostAnswer answer{folder_.Whole(share_).File(), history.inspections.back().time_ns, kill_after_, own_ranks};
  for (auto& question : questions_) {
    if (!trouble_.ok() || !is_due(question)) continue;
    trouble_ = notices_.Answer(question.first, question.second.name, answer);
    question.second.answered = trouble_.ok();
  }
}

std::optional<MergedVerdict> JobStop::OnInspection(const Snapshot& history, const Circumstances& circumstances) {
  const auto& [own_ranks, outdated, suspended, may_confirm] = circumstances;
  outdated_ = outdated_ || outdated;
  Share(history, own_ranks.size());
  if (!judge_ && HasRankZero(history.inspections.back(), own_ranks)) {
    judge_.emplace(folder_, notices_, history.threshold_ns, began_at_);
  }
  if (!judge_) return std::nullopt;
  if (suspended) judge_->RestartCountdown();
  std::optional<MergedVerdict> verdict = judge_->OnInspection(MonotonicNow(), may_confirm);
  if (verdict) ReadNotices(MonotonicNow());
  return verdict;
}

void JobStop::Leave() {
  if (evidence_is_saved_) folder_.Remove(share_);
  notices_.ClearOwnAnswers();
  if (judge_) judge_->Resign();
}

}  // namespace torchbpf

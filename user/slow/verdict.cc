#include "slow/verdict.h"

#include <algorithm>
#include <map>
#include <set>

#include "analysis/analysis.h"
#include "base/text.h"
#include "base/time.h"
#include "slow/pace.h"
#include "slow/wastes.h"

namespace torchbpf {
namespace {

constexpr int kLongestUsualWait = 2;  // In steps of the mean length.

bool HasEnoughSteps(const std::vector<RankTime>& world, ProgressState state) {
  const auto repeats = [](const RankTime& rank) {
    return rank.steps.value_or(0) >= kLeastSteps || std::ssize(rank.timeline->nccl_calls_ns) >= kLeastSteps ||
           std::ranges::any_of(rank.rounds, [](const auto& place) { return std::ssize(place.second) >= kLeastSteps; });
  };
  // Where no steps are counted, and calls are too short for a sample to find, it is enough that the job moves.
  return std::ranges::any_of(world, repeats) || (state == ProgressState::kMoving && !StepRate(world[0]));
}

// The job's training threads, by tid.
using Trainers = std::map<int, const RankTime*>;

// A job whose steps are long passes the threshold in each of them, and then goes on.
bool IsOnlySlowness(const Finding& hang, const Trainers& trainers, const std::vector<Finding>& losses) {
  if (hang.kind != FindingKind::kStall) return false;
  const auto moves_but_is_slow = [&](const Entry& culprit, const Entry& waiter) {
    return culprit.quiet_ns < waiter.waited_ns / 2 && std::ranges::any_of(losses, [&](const Finding& loss) {
             return std::ranges::count(loss.culprits, culprit.tid, &Entry::tid) > 0;
           });
  };
  return std::ranges::any_of(HeldUpIn(hang), [&](const Entry* entry) {
    const auto trainer = trainers.find(entry->tid);
    if (trainer == trainers.end()) return false;
    const RankTime& rank = *trainer->second;
    const int64_t steps = rank.steps.value_or(0);
    if (steps > 0) return steps >= kLeastSteps && entry->waited_ns <= kLongestUsualWait * (rank.duration / steps);
    // With no steps to go by, the wait has to be behind work, and to have begun during the recording.
    return entry->waited_ns < rank.duration &&
           std::ranges::any_of(hang.culprits, [&](const Entry& culprit) { return moves_but_is_slow(culprit, *entry); });
  });
}

// Then the time before it is of no interest.
bool EndsTraining(const Finding& hang, const Trainers& trainers) {
  return hang.kind != FindingKind::kStall &&
         std::ranges::any_of(HeldUpIn(hang), [&](const Entry* entry) { return trainers.contains(entry->tid); });
}

struct PaceVerdict {
  Pace pace;
  std::vector<Finding> losses;  // The largest first.
  bool judged = false;          // Some world took enough steps.
  std::set<Phase> one_offs;     // Those that took much of some rank's time.
};

// Processes that are no ranks are judged apart, and may all suffer from one thing.
void KeepOneOfEachCause(std::vector<Finding>& losses) {
  std::set<std::pair<std::string, std::optional<Frame>>> causes;
  std::erase_if(losses, [&](const Finding& loss) {
    const bool has_line = !loss.culprits.empty() && loss.cause != RowOf(TimeUse::kNoCpu).cause;
    return !causes
                .emplace(loss.cause, has_line && loss.culprits[0].location ? std::optional(*loss.culprits[0].location)
                                                                           : std::nullopt)
                .second;
  });
}

void AddOneOffs(const RankTime& rank, std::set<Phase>& one_offs) {
  std::map<Phase, Nanos> times;
  for (const Slice& slice : rank.slices) times[slice.phase] += slice.use == TimeUse::kOneOff ? slice.duration : 0;
  for (const auto& [phase, time] : times) {
    if (rank.ShareOf(time) >= kLeastLoss) one_offs.insert(phase);
  }
}

PaceVerdict JudgePace(const Inspection& inspection, const std::vector<std::vector<RankTime>>& worlds,
                      const Report& report) {
  const bool all_seen = std::ranges::none_of(report.gaps, &Gap::could_hide_finding);
  const FindingWriter writer(inspection);
  PaceVerdict verdict{.pace = PaceOf(worlds, writer)};
  for (const std::vector<RankTime>& world : worlds) {
    for (const RankTime& rank : world) AddOneOffs(rank, verdict.one_offs);
    // One compilation can outlast the recording, and is then known to be one of many only from their count.
    if (!HasEnoughSteps(world, report.progress.state) && std::ranges::none_of(world, KeepsRecompiling)) continue;
    verdict.judged = true;
    for (const LostTime& loss : FindLosses(world, all_seen)) verdict.losses.push_back(writer.Describe(loss, world));
  }
  std::ranges::stable_sort(verdict.losses, std::greater(), &Finding::lost_share);
  KeepOneOfEachCause(verdict.losses);
  return verdict;
}

void AddGapsOfPace(const PaceVerdict& verdict, std::vector<Gap>& gaps) {
  const Pace& pace = verdict.pace;
  if (!verdict.judged) {
    gaps.push_back(
        {GapCode::kTooFewSteps, absl::StrCat("the job took too few steps in ", FormatDuration(pace.duration_ns),
                                             " to judge its pace. Give a longer --duration, or look for a hang with "
                                             "'torchbpf watch --once'")});
  }
  for (const Phase phase : verdict.judged ? verdict.one_offs : std::set<Phase>()) {
    gaps.push_back({GapCode::kSeenTooSeldom,
                    absl::StrCat("the job ", phase == Phase::kCompile ? "compiled" : "saved a checkpoint",
                                 " during the recording, but was not seen to keep doing so. To see what that costs in "
                                 "the long run, give a longer --duration")});
  }
  if (std::ranges::any_of(pace.ranks, [](const RankPace& rank) { return rank.ShareOf(TimeColumn::kGpu) > 0; }) &&
      pace.ranks.size() > 1) {
    gaps.push_back({GapCode::kGpuTimeUnsplit,
                    "a wait for a GPU covers its kernels and its collectives alike, so a slow GPU or link shows "
                    "only if the program waits for the kernels by themselves"});
  }
}

}  // namespace

Report Judge(Snapshot snapshot, const UserCode& user_code) {
  const Nanos threshold = snapshot.threshold_ns;
  if (snapshot.inspections.back().timelines.empty()) return Analyze(std::move(snapshot), threshold, user_code);
  Report report = Analyze(snapshot, threshold, user_code);
  Inspection& inspection = snapshot.inspections.back();
  Classifier(UserCodeOf(inspection, user_code)).Classify(inspection);
  const std::vector<std::vector<RankTime>> worlds = RankTimesOf(inspection);
  Trainers trainers;
  for (const std::vector<RankTime>& world : worlds) {
    for (const RankTime& rank : world) trainers[rank.timeline->tid] = &rank;
  }
  PaceVerdict verdict = JudgePace(inspection, worlds, report);
  std::erase_if(report.findings, [&](const Finding& hang) { return IsOnlySlowness(hang, trainers, verdict.losses); });
  const bool moving = report.progress.state == ProgressState::kMoving;
  if (std::ranges::any_of(report.findings,
                          [&](const Finding& hang) { return !moving || EndsTraining(hang, trainers); })) {
    return report;
  }
  AddGapsOfPace(verdict, report.gaps);
  std::ranges::move(verdict.losses, std::back_inserter(report.findings));
  report.pace = std::move(verdict.pace);
  report.progress.advice.clear();
  return report;
}

}  // namespace torchbpf

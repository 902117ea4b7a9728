#include "slow/verdict.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "absl/strings/str_format.h"
#include "analysis/analysis.h"
#include "analysis/location.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "slow/losses.h"

namespace torchbpf {
namespace {

constexpr int64_t kLeastSteps = 3;
constexpr int kLongestUsualWait = 2;  // In steps of the mean length.
constexpr size_t kMostRanksNamed = 16;

std::optional<double> StepRate(const RankTime& rank) {
  const int64_t steps = rank.timeline->steps.value_or(0);
  return steps > 0 ? std::optional(static_cast<double>(steps) * rank.ShareOf(kSecond)) : std::nullopt;
}

// Shares of a part of one step say nothing about the job.
bool HasEnoughSteps(const std::vector<RankTime>& world, ProgressState state) {
  const auto repeats = [](const RankTime& rank) {
    return rank.timeline->steps.value_or(0) >= kLeastSteps || std::ssize(rank.timeline->nccl_calls_ns) >= kLeastSteps ||
           std::ranges::any_of(rank.rounds, [](const auto& place) { return std::ssize(place.second) >= kLeastSteps; });
  };
  // Where no steps are counted, and calls are too short for a sample to find, it is enough that the job moves.
  return std::ranges::any_of(world, repeats) || (state == ProgressState::kMoving && !StepRate(world[0]));
}

Advice AdviceFor(const LostTime& loss) {
  switch (loss.use) {
    case TimeUse::kInput:
      return {"slow_input"};
    case TimeUse::kGc:
      return {"slow_gc"};
    case TimeUse::kGil:
      return {"slow_gil"};
    case TimeUse::kLock:
      return {"slow_lock"};
    case TimeUse::kNoCpu:
    case TimeUse::kSharedCpu:
      return {"slow_without_cpu"};
    case TimeUse::kDevice:
      return {"slow_device"};
    case TimeUse::kCollective:
      return {"slow_collective"};
    case TimeUse::kCompute:
      return loss.in_turns ? Advice{"slow_in_turns"} : Advice{"slow_extra_work"};
    default:
      return {"slow_other_wait"};
  }
}

class Writer {
 public:
  explicit Writer(const Inspection& inspection) : inspection_(inspection) {
    for (const Process& process : inspection.processes) processes_[process.pid] = &process;
    for (const Device& device : inspection.devices) gpus_[device.pid] = device.gpu;
  }

  Finding Describe(const LostTime& loss, const std::vector<RankTime>& world) const {
    Finding finding{.kind = FindingKind::kSlow, .summary = Summary(loss, world), .cause = RowOf(loss.use).cause};
    finding.lost_share = loss.share;
    finding.advice = {AdviceLine{AdviceFor(loss)}};
    if (loss.together) finding.advice.push_back({Advice{"slow_together"}});
    std::set<const RankTime*> offenders;
    for (const Offender& offender : loss.offenders) offenders.insert(offender.rank);
    for (const RankTime& rank : world) {
      if (!offenders.contains(&rank)) AddWaiter(rank, finding);
    }
    for (const auto& [rank, occupation, share] : loss.offenders) {
      const bool itself = occupation->end_tid == rank->timeline->tid;
      Entry own = EntryOf(*rank, occupation->stack, loss.use, rank->exposed.at(loss.use));
      Entry culprit =
          itself ? own : EntryOf(occupation->end_pid, occupation->end_tid, occupation->end_stack, occupation->end_use);
      if (!itself) {
        culprit.label = absl::StrCat(occupation->end_label, rank->rank ? " of " + own.label : "");
        culprit.rank = occupation->end_pid == own.pid ? rank->rank : std::nullopt;
        culprit.host = own.host;
        finding.waiters.push_back(std::move(own));
      }
      culprit.share = share;
      culprit.state =
          absl::StrCat(loss.use == TimeUse::kDevice ? RowOf(loss.use).doing : occupation->end_use.row().doing,
                       occupation->rival.empty() ? "" : ", because of ", occupation->rival,
                       itself && loss.use == TimeUse::kInput ? ", for its input" : "");
      finding.culprits.push_back(std::move(culprit));
    }
    return finding;
  }

  RankPace PaceOf(const RankTime& rank) const {
    RankPace pace{.entry = EntryOf(rank, nullptr, TimeUse::kCompute, 0), .steps_per_second = StepRate(rank)};
    for (const auto& [use, share] : rank.shares) pace.shares.at(static_cast<size_t>(RowOf(use).column)) += share;
    std::map<const Occupation*, std::string> places;
    for (const Slice& slice : rank.slices) {
      const auto [place, is_new] = places.try_emplace(slice.occupation);
      if (const std::optional<Frame> frame = is_new ? LocationOf(slice.occupation->end_stack) : std::nullopt) {
        place->second = absl::StrCat(Basename(frame->file), ":", frame->line);
      }
      if (pace.stretches.empty() || pace.stretches.back().use != slice.use ||
          pace.stretches.back().place != place->second) {
        pace.stretches.push_back({slice.use, slice.start, 0, place->second});
      }
      pace.stretches.back().duration_ns += slice.duration;
    }
    return pace;
  }

 private:
  Entry EntryOf(int pid, int tid, const Stack& stack, const OpenEnum<TimeUse>& use) const {
    Entry entry{.pid = pid, .tid = tid, .host_pid = inspection_.HostId(pid), .host_tid = inspection_.HostId(tid)};
    if (const auto process = processes_.find(pid); process != processes_.end()) {
      entry.local_pid = process->second->local_pid;
      entry.host = process->second->host;
      entry.title = process->second->title;
    }
    if (gpus_.contains(pid)) entry.gpu = gpus_.at(pid);
    entry.stack = stack;
    entry.location = LocationOf(stack);
    entry.inside = FrameworkFrameOf(stack, /*has_wait=*/use != TimeUse::kCompute);
    return entry;
  }

  Entry EntryOf(const RankTime& rank, const Stack& stack, TimeUse use, double share) const {
    Entry entry = EntryOf(rank.timeline->pid, rank.timeline->tid, stack, use);
    entry.rank = rank.rank;
    entry.label = rank.rank ? FormatRanks({*rank.rank}) : absl::StrCat("pid ", entry.host_pid);
    entry.state = RowOf(use).doing;
    entry.share = share;
    return entry;
  }

  // Where it waits longest for the others.
  void AddWaiter(const RankTime& rank, Finding& finding) const {
    std::map<std::pair<const Occupation*, TimeUse>, Nanos> times;
    for (const Slice& slice : rank.slices) {
      if (RowOf(slice.use).loss == Loss::kWaited) times[{slice.occupation, slice.use}] += slice.duration;
    }
    if (times.empty()) return;
    const auto [occupation, use] =
        std::ranges::max_element(times, {}, [](const auto& time) { return time.second; })->first;
    Entry& entry = finding.waiters.emplace_back(EntryOf(rank, occupation->stack, use, rank.shares.at(use)));
    if (!occupation->operation.empty()) entry.state = "waiting in " + occupation->operation;
  }

  static std::string Summary(const LostTime& loss, const std::vector<RankTime>& world) {
    std::vector<int> ranks;
    for (const Offender& offender : loss.offenders) ranks.push_back(offender.rank->rank.value_or(0));
    const std::string cost = absl::StrCat("the job ", Percent(loss.share), " of its time");
    const std::string who = ranks.size() <= kMostRanksNamed ? FormatRanks(ranks) : Count(ranks.size(), "rank");
    const std::string doing = RowOf(loss.use).doing;
    std::string text = ranks.empty()                         ? "moving data between the ranks costs " + cost
                       : world.size() == 1 && !world[0].rank ? absl::StrCat(doing, " costs ", cost)
                       : loss.in_turns ? absl::StrCat(who, " take turns to be late, ", doing, ", which costs ", cost)
                       : ranks.size() == 1 ? absl::StrCat(who, ", ", doing, ", costs ", cost)
                                           : absl::StrCat(who, ", ", doing, ", cost ", cost);
    if (const std::optional<double> rate = StepRate(world[0])) {
      absl::StrAppend(&text, ": ", Rounded(*rate), " steps a second, and ", Rounded(*rate / (1 - loss.share)),
                      " without that");
    }
    return text;
  }

  const Inspection& inspection_;
  std::map<int, const Process*> processes_;
  std::map<int, std::string> gpus_;
};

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
    const int64_t steps = rank.timeline->steps.value_or(0);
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
};

PaceVerdict JudgePace(const Inspection& inspection, const std::vector<std::vector<RankTime>>& worlds,
                      const Report& report) {
  const bool all_seen = std::ranges::none_of(report.gaps, &Gap::could_hide_finding);
  const Writer writer(inspection);
  PaceVerdict verdict;
  for (const std::vector<RankTime>& world : worlds) {
    const std::vector<std::optional<double>> last = LastToArrive(world);
    for (size_t i = 0; i < world.size(); ++i) {
      verdict.pace.duration_ns = std::max(verdict.pace.duration_ns, world[i].duration);
      verdict.pace.ranks.emplace_back(writer.PaceOf(world[i])).last_to_arrive = last[i];
    }
    if (!HasEnoughSteps(world, report.progress.state)) continue;
    verdict.judged = true;
    for (const LostTime& loss : FindLosses(world, all_seen)) verdict.losses.push_back(writer.Describe(loss, world));
  }
  std::ranges::stable_sort(verdict.losses, std::greater(), &Finding::lost_share);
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

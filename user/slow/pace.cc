#include "slow/pace.h"

#include <algorithm>
#include <set>

#include "analysis/location.h"
#include "base/paths.h"
#include "base/time.h"
#include "slow/lines.h"
#include "slow/phases.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

RankPace PaceOf(const RankTime& rank, const FindingWriter& writer) {
  RankPace pace{.entry = writer.EntryOf(rank), .steps_per_second = StepRate(rank)};
  std::map<const Occupation*, std::string> places;
  for (const Slice& slice : rank.slices) {
    pace.shares.at(static_cast<size_t>(slice.column)) += rank.ShareOf(slice.duration);
    pace.phases.at(static_cast<size_t>(slice.phase)) += rank.ShareOf(slice.duration);
    const auto [place, is_new] = places.try_emplace(slice.occupation);
    if (const std::optional<Frame> frame = is_new ? BlamedLine(*slice.occupation) : std::nullopt) {
      place->second = absl::StrCat(Basename(frame->file), ":", frame->line);
    }
    if (pace.stretches.empty() || pace.stretches.back().use != slice.use ||
        pace.stretches.back().phase != slice.phase || pace.stretches.back().place != place->second) {
      pace.stretches.push_back({slice.use, slice.phase, slice.start, 0, place->second});
    }
    pace.stretches.back().duration_ns += slice.duration;
  }
  return pace;
}

std::string StateOf(const Occupation& occupation, TimeUse use) {
  if (use == TimeUse::kOversubscribed || use == TimeUse::kIdle || use == TimeUse::kDevice) return RowOf(use).doing;
  if (!occupation.operation.empty()) return "waiting in " + occupation.operation;
  return occupation.end_use == TimeUse::kGpuLaunch ? RowOf(use).doing : EndInWords(occupation);
}

// The stack of the thread that it waits for goes on top of its own.
Stack BothStacks(const Occupation& occupation) {
  std::vector<Frame> frames = occupation.end_stack ? *occupation.end_stack : std::vector<Frame>();
  frames.push_back({.function = absl::StrCat("[", occupation.end_label, "]")});
  if (occupation.stack) frames.insert(frames.end(), occupation.stack->begin(), occupation.stack->end());
  return std::make_shared<const std::vector<Frame>>(std::move(frames));
}

class PaceWriter {
 public:
  void Add(const RankTime& rank, RankPace pace) {
    std::map<std::tuple<const Occupation*, Phase, TimeUse>, Nanos> times;
    for (const Slice& slice : rank.slices) times[{slice.occupation, slice.phase, slice.use}] += slice.duration;
    for (const auto& [what, time] : times) {
      const auto& [occupation, phase, use] = what;
      const bool itself = occupation->end_tid == rank.timeline->tid;
      const bool behind = !itself && use != TimeUse::kIdle && HasUserLine(occupation->end_stack);
      const std::string state = StateOf(*occupation, use);
      lines_.Add({behind ? occupation->end_stack : occupation->stack, phase,
                  itself || behind || IsJudgement(use) ? state : RowOf(use).doing, behind ? occupation->end_label : "",
                  rank.rank, rank.ShareOf(time)});
      pace_.profile.samples.push_back({.rank = rank.rank,
                                       .process = pace.entry.title,
                                       .pid = pace.entry.host_pid,
                                       .thread = NameOf(phase),
                                       .stack = itself ? occupation->stack : BothStacks(*occupation),
                                       .awaited = state == RowOf(TimeUse::kCompute).doing ? "" : state,
                                       .time_ns = time});
    }
    for (const OtherWork& work : rank.timeline->others) {
      other_lines_.Add({work.stack, PhaseOf(work.stack), RowOf(TimeUse::kCompute).doing, work.label, std::nullopt,
                        rank.ShareOf(work.cpu_ns)});
      pace_.profile.samples.push_back(
          {.process = "other threads", .thread = work.label, .stack = work.stack, .time_ns = work.cpu_ns});
    }
    hosts_.insert(pace.entry.host);
    pace_.duration_ns = std::max(pace_.duration_ns, rank.duration);
    pace_.ranks.push_back(std::move(pace));
  }

  Pace Finish() && {
    const auto count = static_cast<double>(pace_.ranks.size());
    const auto stepping = static_cast<double>(
        std::ranges::count_if(pace_.ranks, [](const RankPace& rank) { return rank.steps_per_second.has_value(); }));
    for (const RankPace& rank : pace_.ranks) {
      for (size_t i = 0; i < kPhases; ++i) pace_.phases.at(i) += rank.phases.at(i) / count;
      if (rank.steps_per_second) {
        pace_.steps_per_second = pace_.steps_per_second.value_or(0) + *rank.steps_per_second / stepping;
      }
    }
    pace_.lines = lines_.Finish(pace_.ranks.size());
    pace_.other_lines = other_lines_.Finish(hosts_.size());
    pace_.profile.title = "Time on and off the CPU over " + FormatDuration(pace_.duration_ns);
    pace_.profile.duration_ns = pace_.duration_ns;
    return std::move(pace_);
  }

 private:
  Pace pace_;
  LineTally lines_;
  LineTally other_lines_;
  std::set<std::string> hosts_;
};

}  // namespace

Pace PaceOf(const std::vector<std::vector<RankTime>>& worlds, const FindingWriter& writer) {
  PaceWriter pace;
  for (const std::vector<RankTime>& world : worlds) {
    const std::vector<std::optional<double>> last = LastToArrive(world);
    for (size_t i = 0; i < world.size(); ++i) {
      RankPace rank = PaceOf(world[i], writer);
      rank.last_to_arrive = last[i];
      pace.Add(world[i], std::move(rank));
    }
  }
  return std::move(pace).Finish();
}

}  // namespace torchbpf

#include "slow/rank_time.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "analysis/location.h"
#include "base/paths.h"
#include "base/sorted.h"
#include "slow/phases.h"
#include "slow/steps.h"
#include "slow/wastes.h"

namespace torchbpf {
namespace {

// Waits with less than this between them are one, as are those for the buckets of one backward pass.
constexpr Nanos kLeastWork = kMillisecond;
// A rank that spends more than this in launching finds the GPU's queue full.
constexpr double kFullQueue = 0.5;
// A timer misses short waits, so a place that has no collective in its queue still seems to now and then.
constexpr double kLeastWithoutCollective = 0.25;

// The same on every host, wherever the program is installed.
class Places {
 public:
  const std::string& Of(const Slice& slice) {
    const auto [slot, is_new] = names_.try_emplace(slice.occupation);
    if (is_new && slice.occupation->stack) {
      for (const Frame& frame : *slice.occupation->stack) {
        absl::StrAppend(&slot->second, Basename(frame.file), ":", frame.line, " ");
      }
    }
    return slot->second;
  }

 private:
  std::map<const Occupation*, std::string> names_;
};

RankTime Unpack(const Timeline& timeline) {
  RankTime rank{.timeline = &timeline};
  for (size_t i = 0; i < timeline.order.size(); ++i) {
    const Occupation& occupation = timeline.occupations[timeline.order[i]];
    const TimeUse use = occupation.use.IsKnown() ? occupation.use.row().value : TimeUse::kOtherWait;
    rank.slices.push_back({&occupation, use, rank.duration, timeline.durations_ns[i]});
    rank.duration += timeline.durations_ns[i];
  }
  rank.steps = StepsOf(rank);
  return rank;
}

// The places at which ranks wait for their GPU with no collective in its queue.
std::set<std::string> DevicePlaces(const std::vector<RankTime>& world, Places& places) {
  std::map<std::string, std::pair<int, int>> counts;  // Without a collective, and in all.
  for (const RankTime& rank : world) {
    if (rank.timeline->nccl_calls_ns.empty()) return {};
    const Slice* last = nullptr;
    for (const Slice& slice : rank.slices) {
      if (slice.use != TimeUse::kGpu) continue;
      const bool called = last != nullptr && LastBetween(rank.timeline->nccl_calls_ns, last->start, slice.end() - 1);
      if (last != nullptr && (called || places.Of(slice) != places.Of(*last))) {
        counts[places.Of(slice)].first += called ? 0 : 1;
        ++counts[places.Of(slice)].second;
      }
      last = &slice;
    }
  }
  std::set<std::string> found;
  for (const auto& [place, count] : counts) {
    if (count.first > kLeastWithoutCollective * count.second) found.insert(place);
  }
  return found;
}

// The host runs ahead of its GPU. What it does after its last collective is free if it then still has to wait.
void HideWorkBehindGpu(RankTime& rank) {
  Nanos last_wait_end = 0;
  for (auto wait = rank.slices.begin(); wait != rank.slices.end(); ++wait) {
    if (wait->use != TimeUse::kGpu) continue;
    const std::optional<Nanos> call = LastBetween(rank.timeline->nccl_calls_ns, last_wait_end - 1, wait->start);
    last_wait_end = wait->end();
    for (auto work = wait; call && work != rank.slices.begin();) {
      --work;
      work->hidden = work->start + work->duration / 2 > *call;
      if (!work->hidden) break;
    }
  }
}

void ReadGpuWaits(RankTime& rank, bool in_gpu_group, const std::set<std::string>& device_places, Places& places) {
  Nanos launching = 0;
  for (const Slice& slice : rank.slices) launching += slice.use == TimeUse::kGpuLaunch ? slice.duration : 0;
  const bool full_queue = rank.ShareOf(launching) > kFullQueue;
  for (Slice& slice : rank.slices) {
    if (slice.use == TimeUse::kGpuLaunch && !full_queue) slice.use = TimeUse::kCompute;
    if (slice.use == TimeUse::kGpu && (!in_gpu_group || device_places.contains(places.Of(slice)))) {
      slice.use = TimeUse::kDevice;
    }
    slice.hidden = full_queue;
    slice.column = RowOf(slice.use).column;
  }
  if (!full_queue) HideWorkBehindGpu(rank);
}

// The first round is left out, as the recording begins in the middle of it, and the last never ends.
void AddUp(RankTime& rank, Places& places) {
  Round round;
  const Slice* first_wait = nullptr;
  Nanos work = 0;
  size_t work_start = 0;
  for (size_t i = 0; i < rank.slices.size(); ++i) {
    const Slice& slice = rank.slices[i];
    rank.shares[slice.use] += rank.ShareOf(slice.duration);
    if (!slice.waits()) {
      rank.exposed[slice.use] += rank.ShareOf(slice.duration);
      rank.own += rank.ShareOf(slice.duration);
      work += slice.duration;
      continue;
    }
    if (work >= kLeastWork) {
      if (first_wait != nullptr && round.first > 0) rank.rounds[places.Of(*first_wait)].push_back(round);
      round = {.first = work_start, .end = i};
      first_wait = nullptr;
    }
    if (first_wait == nullptr && RowOf(slice.use).loss == Loss::kWaited) {
      first_wait = &slice;
      round.use = slice.use;
    }
    round.wait += slice.duration;
    work = 0;
    work_start = i + 1;
  }
}

}  // namespace

std::string EndInWords(const Occupation& occupation) {
  return absl::StrCat(occupation.delegates ? "waiting for a helper that is " : "", occupation.end_use.row().doing);
}

bool BlamesOtherThread(const Occupation& occupation) {
  return HasUserLine(occupation.end_stack) || !HasUserLine(occupation.stack) || occupation.use == TimeUse::kInput ||
         occupation.use == TimeUse::kLock || occupation.use == TimeUse::kGil;
}

std::optional<Frame> BlamedLine(const Occupation& occupation) {
  return LocationOf(BlamesOtherThread(occupation) ? occupation.end_stack : occupation.stack);
}

std::optional<double> StepRate(const RankTime& rank) {
  const int64_t steps = rank.steps.value_or(0);
  return steps > 0 ? std::optional(static_cast<double>(steps) * rank.ShareOf(kSecond)) : std::nullopt;
}

std::optional<double> StepRate(const std::vector<RankTime>& world) {
  double total = 0;
  int stepping = 0;
  for (const RankTime& rank : world) {
    total += StepRate(rank).value_or(0);
    stepping += static_cast<int>(StepRate(rank).has_value());
  }
  return stepping > 0 ? std::optional(total / stepping) : std::nullopt;
}

std::vector<std::vector<RankTime>> RankTimesOf(const Inspection& inspection) {
  std::map<int, const Rank*> ranks;
  for (const Rank& rank : inspection.ranks) ranks[rank.pid] = &rank;
  std::map<StoreId, std::vector<RankTime>> by_world;
  for (const Timeline& timeline : inspection.timelines) {
    RankTime time = Unpack(timeline);
    if (time.duration == 0) continue;
    const auto rank = ranks.find(timeline.pid);
    if (rank != ranks.end()) time.rank = rank->second->rank;
    // A process that is no rank waits for no other.
    by_world[time.rank ? rank->second->job : StoreId(StoreKind::kOther, absl::StrCat(timeline.pid))].push_back(
        std::move(time));
  }
  std::vector<std::vector<RankTime>> worlds;
  Places places;
  for (auto& [id, world] : by_world) {
    bool on_gpu = false;
    bool replayed = false;
    for (const Group& group : inspection.groups) {
      on_gpu = on_gpu || (group.job == id && group.on_device && group.ranks.size() > 1);
      replayed = replayed || (group.job == id && group.uncounted);
    }
    const std::set<std::string> device_places = replayed ? std::set<std::string>() : DevicePlaces(world, places);
    for (RankTime& rank : world) {
      ReadGpuWaits(rank, on_gpu, device_places, places);
      AssignPhases(rank);
      MarkWastes(rank);
      AddUp(rank, places);
    }
    std::ranges::stable_sort(world, {}, &RankTime::rank);
    worlds.push_back(std::move(world));
  }
  return worlds;
}

}  // namespace torchbpf

#include "slow/wastes.h"

#include <algorithm>

#include "analysis/location.h"
#include "base/sorted.h"
#include "slow/losses.h"

namespace torchbpf {
namespace {

// By default torch.compile gives up on a function after so many compilations. It takes more to be past warming up.
constexpr int64_t kUsualRecompileLimit = 8;

// From the start of the recording to its end, with no pause far longer than the others. Warming up ends, and a single
// checkpoint says nothing of how often there is one.
bool Recurs(const RankTime& rank, Phase phase) {
  std::optional<Nanos> first;
  Nanos last = 0;
  Nanos longest_pause = rank.timeline->sample_period_ns;
  for (const Slice& slice : rank.slices) {
    if (slice.phase != phase) continue;
    if (first) longest_pause = std::max(longest_pause, slice.start - last);
    first = first.value_or(slice.start);
    last = slice.end();
  }
  return first && longest_pause <= rank.duration / kLeastSteps &&
         std::max(*first, rank.duration - last) <= 2 * longest_pause;
}

bool IsWaste(const RankTime& rank, Phase phase) {
  if (!Recurs(rank, phase)) return false;
  const std::optional<int64_t> steps = rank.steps;
  // Many functions that are each compiled once are warming up too.
  if (phase == Phase::kCompile && rank.timeline->recompilation) return KeepsRecompiling(rank);
  return steps ? *steps >= kLeastSteps : rank.trains && TimesIn(rank, phase) >= kLeastSteps;
}

bool IsContention(const Slice& slice, const CpuDemand& demand) {
  const OpenEnum<TimeUse>& use = slice.occupation->end_use;
  return !slice.waits() &&
         (use == TimeUse::kThreadPool || use == TimeUse::kSharedCpu || (use == TimeUse::kNoCpu && demand.limited));
}

// It costs as much as the disk's. Inside such a call, the CPU may also go to the kernel's workers, or to the same call
// in another rank. Only a stranger that takes it is a cause of its own.
bool IsKernelsWorkOnFile(const Slice& slice) {
  return slice.occupation->handles_file &&
         (slice.use == TimeUse::kCompute || slice.use == TimeUse::kSharedCpu ||
          (slice.use == TimeUse::kNoCpu && slice.occupation->rival.starts_with("kworker/")));
}

bool AwaitsGpu(const Slice& slice) { return slice.use == TimeUse::kGpu || slice.use == TimeUse::kDevice; }

bool FeedsGpu(const Slice& slice) {
  return slice.phase == Phase::kForward || slice.phase == Phase::kBackward || slice.phase == Phase::kOptimizer ||
         slice.occupation->use == TimeUse::kGpuLaunch;
}

}  // namespace

int TimesIn(const RankTime& rank, Phase phase) {
  int times = 0;
  bool inside = false;
  for (const Slice& slice : rank.slices) {
    // Ranks meet between the parts of one checkpoint.
    if (slice.phase == Phase::kCollectives) continue;
    times += static_cast<int>(slice.phase == phase && !inside);
    inside = slice.phase == phase;
  }
  return times;
}

bool KeepsRecompiling(const RankTime& rank) {
  const std::optional<Recompilation>& read = rank.timeline->recompilation;
  return read && (read->while_recording >= kLeastSteps || read->count > kUsualRecompileLimit);
}

double SpareCpuOf(const RankTime& rank) {
  const CpuDemand demand = rank.timeline->demand.value_or(CpuDemand());
  return 1 - rank.ShareOf(demand.work_ns) / std::max(demand.cpus, 1);
}

// With fewer threads, the rank would wait neither for its pool nor for a CPU, but would do more of the pool's work
// itself. And the CPUs still have to do all the work that they did.
double GainFromFewerThreads(const RankTime& rank) {
  const CpuDemand demand = rank.timeline->demand.value_or(CpuDemand());
  if (demand.cpus <= 0 || demand.threads <= demand.cpus || demand.pools <= 0) return 0;
  double contention = -rank.ShareOf(demand.own_work_ns);
  for (const Slice& slice : rank.slices) {
    const Occupation& occupation = *slice.occupation;
    const bool works =
        occupation.end_tid == rank.timeline->tid && !occupation.delegates && IsOwnWork(occupation.end_use.row().value);
    contention += works || IsContention(slice, demand) ? rank.ShareOf(slice.duration) : 0;
  }
  const double team = demand.pool_threads + 1.0;
  const double each = rank.ShareOf(demand.pool_work_ns) / std::max(team - 1, 1.0);
  const double smaller_team =
      std::clamp<double>(static_cast<double>(demand.cpus) / demand.pools, 1, std::max(team, 1.0));
  return std::min(contention - each * (team / smaller_team - 1), SpareCpuOf(rank));
}

void MarkWastes(RankTime& rank) {
  const TimeUse compiling = IsWaste(rank, Phase::kCompile) ? TimeUse::kCompile : TimeUse::kOneOff;
  const TimeUse saving = IsWaste(rank, Phase::kCheckpoint) ? TimeUse::kCheckpoint : TimeUse::kOneOff;
  const std::optional<CpuDemand> demand =
      GainFromFewerThreads(rank) >= kLeastLoss ? rank.timeline->demand : std::nullopt;
  for (Slice& slice : rank.slices) {
    if (slice.phase == Phase::kCompile) {
      slice.use = compiling;
    } else if (slice.phase == Phase::kCheckpoint && rank.trains) {
      slice.use = saving;
    } else if (demand && IsContention(slice, *demand)) {
      slice.use = TimeUse::kOversubscribed;
    } else if (slice.use == TimeUse::kThreadPool) {
      slice.use = TimeUse::kCompute;
    } else if (rank.trains && IsKernelsWorkOnFile(slice)) {
      slice.use = TimeUse::kIo;
    }
  }
}

// Without the wait, the host would do what follows it while the GPU still works. A timer misses short launches, so the
// GPU is known to have idled only where the next step is seen to begin, and is taken to do the same after each wait.
std::optional<Synchronisation> WorstSynchronisation(const RankTime& rank) {
  struct Waits {
    const Occupation* occupation = nullptr;
    int64_t count = 0;
    int64_t measured = 0;
    Nanos idle = 0;
  };
  std::map<std::optional<Frame>, Waits> lines;
  Nanos waited = 0;
  for (auto wait = rank.slices.begin(); wait != rank.slices.end(); ++wait) {
    if (!AwaitsGpu(*wait)) continue;
    waited += wait->duration;
    const auto next = std::find_if(wait + 1, rank.slices.end(),
                                   [](const Slice& slice) { return AwaitsGpu(slice) || FeedsGpu(slice); });
    if (next == rank.slices.end() || (next == wait + 1 && AwaitsGpu(*next))) continue;
    Waits& waits = lines.try_emplace(LocationOf(wait->occupation->stack), Waits{wait->occupation}).first->second;
    ++waits.count;
    if (AwaitsGpu(*next)) continue;
    ++waits.measured;
    const bool issued = LastBetween(rank.timeline->nccl_calls_ns, wait->end(), next->start - 1).has_value();
    waits.idle += issued ? 0 : next->start - wait->end();
  }
  std::optional<Synchronisation> worst;
  for (const auto& [line, waits] : lines) {
    if (!rank.trains || waits.measured < kLeastSteps || waits.count < rank.steps.value_or(0) / 2) continue;
    const Nanos each = waits.idle / waits.measured;
    const double gain = std::min(rank.ShareOf(waited), rank.ShareOf(each) * static_cast<double>(waits.count));
    if (gain > (worst ? worst->gain : 0)) worst = {waits.occupation, gain, each};
  }
  return worst;
}

}  // namespace torchbpf

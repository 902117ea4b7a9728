// What a job would gain without each cause. docs/design.md has the reasoning.
#pragma once

#include <vector>

#include "slow/rank_time.h"

namespace torchbpf {

inline constexpr double kLeastLoss = 0.1;

struct Offender {
  const RankTime* rank = nullptr;
  const Occupation* occupation = nullptr;  // The one that takes the most time on the line that costs the most.
  double share = 0;                        // Of the rank's time that goes to that line.
  double excess = 0;  // The part of that which the other ranks, or its own other steps, do not have.
};

struct LostTime {
  TimeUse use = TimeUse::kCompute;
  double share = 0;
  bool in_turns = false;
  bool together = false;            // It is gained only if the other causes go too.
  std::vector<Offender> offenders;  // Empty for the network.
};

// Those of at least kLeastLoss, the largest first. The network is blamed only if `all_ranks_seen`.
std::vector<LostTime> FindLosses(const std::vector<RankTime>& world, bool all_ranks_seen);

// For each rank, at the collective in which the ranks wait longest: how often it hardly had to. Empty if it never does.
std::vector<std::optional<double>> LastToArrive(const std::vector<RankTime>& world);

}  // namespace torchbpf

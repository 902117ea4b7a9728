// The ways in which PyTorch programs commonly lose time, even with one rank or with all ranks alike.
#pragma once

#include "slow/rank_time.h"

namespace torchbpf {

// Gives each slice that a waste explains the use of that waste, so that no other cause counts it too. The slices must
// have their phases.
void MarkWastes(RankTime& rank);

// The number of separate times that the rank is in the phase.
int TimesIn(const RankTime& rank, Phase phase);

// Whether torch.compile has been read to compile one function over and over.
bool KeepsRecompiling(const RankTime& rank);

// The share of its CPUs' time in which they do no work, but idle or spin.
double SpareCpuOf(const RankTime& rank);

// The share of its time that the rank would gain with no more threads than CPUs.
double GainFromFewerThreads(const RankTime& rank);

// A wait for the GPU, after which that has nothing to do until the next step begins.
struct Synchronisation {
  const Occupation* occupation = nullptr;
  double gain = 0;    // At least, as a share of the rank's time.
  Nanos idle_ns = 0;  // After each.
};

// The one that costs the most, of those that come in every step.
std::optional<Synchronisation> WorstSynchronisation(const RankTime& rank);

}  // namespace torchbpf

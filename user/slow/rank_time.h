// Each rank's timeline as shares of its time, and as rounds of work and waiting. No two clocks are compared.
#pragma once

#include <map>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

using Shares = std::map<TimeUse, double>;

// Shares of a part of one step say nothing about the job.
inline constexpr int64_t kLeastSteps = 3;

struct Slice {
  const Occupation* occupation = nullptr;
  TimeUse use = TimeUse::kCompute;
  Nanos start = 0;
  Nanos duration = 0;
  bool hidden = false;                       // The GPU had work meanwhile, so it held no one back.
  TimeColumn column = TimeColumn::kWorking;  // That of its use, before any waste has claimed it.
  Phase phase = Phase::kOther;

  Nanos end() const { return start + duration; }

  bool waits() const { return hidden || RowOf(use).loss == Loss::kWaited; }
};

// What a rank does by itself, and the wait for other ranks that follows.
struct Round {
  size_t first = 0;  // Its own slices.
  size_t end = 0;
  Nanos wait = 0;
  TimeUse use = TimeUse::kCollective;
};

struct RankTime {
  const Timeline* timeline = nullptr;
  std::optional<int> rank;
  std::optional<int64_t> steps;
  std::vector<Slice> slices;
  Nanos duration = 0;
  Shares shares;
  Shares exposed;                                    // Those of the slices that are no wait and are not hidden.
  double own = 0;                                    // Their sum.
  std::map<std::string, std::vector<Round>> rounds;  // By where in the program the wait is.
  bool trains = false;                               // It runs backward passes.

  double ShareOf(Nanos time) const { return static_cast<double>(time) / static_cast<double>(duration); }
};

inline double At(const Shares& shares, TimeUse use) { return shares.contains(use) ? shares.at(use) : 0; }

// What the thread at the end of its chain does, such as "sleeping".
std::string EndInWords(const Occupation& occupation);

// Whether the thread at the end of its chain is the place to start. A library's helper is not, where the line that
// waits for it is the user's. The holder of a lock and the source of input always are.
bool BlamesOtherThread(const Occupation& occupation);
std::optional<Frame> BlamedLine(const Occupation& occupation);

std::optional<double> StepRate(const RankTime& rank);
std::optional<double> StepRate(const std::vector<RankTime>& world);  // The mean.

// The ranks of each world, in order. They point into `inspection`.
std::vector<std::vector<RankTime>> RankTimesOf(const Inspection& inspection);

}  // namespace torchbpf

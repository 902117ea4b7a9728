#include "slow/steps.h"

#include <algorithm>
#include <map>
#include <set>

#include "rules/frame_roles.h"
#include "slow/phases.h"

namespace torchbpf {
namespace {

// Samples would miss many of the passes, or of the pauses between them, if those were shorter on average.
constexpr Nanos kLeastSamples = 2;
// With fewer, the pauses that were too short to count may be the real ones.
constexpr int64_t kFewestPasses = 3;

// As reentrant activation checkpointing does. On a GPU the inner pass is on the engine's thread for that device.
bool NestsPasses(const Occupation& occupation, const Timeline& timeline) {
  std::set<std::pair<std::string, std::string>> calls;
  const auto repeats = [&](const Frame& frame) {
    return HasRole{FrameRole::kRunsEngine}(frame) && !calls.emplace(frame.file, frame.function).second;
  };
  const bool other_thread = occupation.end_pid == timeline.pid && occupation.end_tid != timeline.tid;
  return (occupation.stack && std::ranges::any_of(*occupation.stack, repeats)) ||
         (other_thread && occupation.end_stack && std::ranges::any_of(*occupation.end_stack, repeats));
}

std::optional<int64_t> PassesSeenToBegin(const RankTime& rank) {
  std::map<const Occupation*, Phase> phases;
  int64_t passes = 0;
  Nanos time = 0;
  Nanos pause = 0;
  bool inside = true;
  bool doubtful = false;
  for (const Slice& slice : rank.slices) {
    if (!slice.occupation->stack) continue;
    const auto [phase, is_new] = phases.try_emplace(slice.occupation);
    if (is_new) phase->second = PhaseOf(slice.occupation->stack);
    // A compiler may run on either side.
    const bool backward = phase->second == Phase::kCompile ? inside : phase->second == Phase::kBackward;
    // A run that no sample has hit borrows the stack of another, so a pause may be a part of the pass around it.
    if (backward && !inside) {
      const bool sampled = pause >= rank.timeline->sample_period_ns;
      passes += static_cast<int>(sampled);
      doubtful = doubtful || !sampled;
    }
    pause = backward ? 0 : pause + slice.duration;
    inside = backward;
    time += inside ? slice.duration : 0;
  }
  const bool too_short =
      std::min(time, rank.duration - time) < passes * kLeastSamples * rank.timeline->sample_period_ns;
  return too_short || (doubtful && passes < kFewestPasses) ? std::nullopt : std::optional(passes);
}

}  // namespace

// The engine's own count is exact, but takes in the inner passes.
std::optional<int64_t> StepsOf(const RankTime& rank) {
  const Timeline& timeline = *rank.timeline;
  const auto nests = [&](const Occupation& occupation) { return NestsPasses(occupation, timeline); };
  return std::ranges::any_of(timeline.occupations, nests) ? PassesSeenToBegin(rank) : timeline.steps;
}

}  // namespace torchbpf

#include "slow/phases.h"

#include <algorithm>
#include <set>
#include <span>

#include "analysis/location.h"

namespace torchbpf {
namespace {

using PhaseRoles = std::initializer_list<std::pair<FrameRole, Phase>>;

template <typename Frames>
std::optional<Phase> FirstOf(Frames first, Frames last, PhaseRoles roles) {
  for (; first != last; ++first) {
    for (const auto& [role, phase] : roles) {
      if (HasRole{role}(*first)) return phase;
    }
  }
  return std::nullopt;
}

Phase PhaseOfFrames(std::span<const Frame> stack) {
  using enum FrameRole;
  // These take in whatever they call: a compiler runs the model, and so may a backward pass or a dataset.
  for (const PhaseRoles& roles :
       {PhaseRoles{{kCompiles, Phase::kCompile}, {kSaves, Phase::kCheckpoint}, {kGetsInput, Phase::kInput}},
        PhaseRoles{{kBackward, Phase::kBackward}}}) {
    if (const std::optional<Phase> phase = FirstOf(stack.rbegin(), stack.rend(), roles)) return *phase;
  }
  return FirstOf(stack.begin(), stack.end(),
                 {{kForward, Phase::kForward}, {kOptimizes, Phase::kOptimizer}, {kCallsBack, Phase::kOther}})
      .value_or(Phase::kOther);
}

bool IsAside(Phase phase) { return phase == Phase::kCompile || phase == Phase::kCheckpoint; }

const Frame* InnermostPython(const Stack& stack) {
  if (!stack) return nullptr;
  const auto found = std::ranges::find_if(*stack, &Frame::python);
  return found != stack->end() ? &*found : nullptr;
}

Phase PhaseOf(const Occupation& occupation, TimeUse use) {
  if (RowOf(use).column == TimeColumn::kCollectives) return Phase::kCollectives;
  const Phase own = torchbpf::PhaseOf(occupation.stack);
  // A checkpoint is first copied from the GPU, and a compiler times its kernels there.
  if (IsAside(own)) return own;
  if (RowOf(use).column == TimeColumn::kGpu) return Phase::kGpu;
  if (own == Phase::kInput || use == TimeUse::kInput) return Phase::kInput;
  const Phase behind = torchbpf::PhaseOf(occupation.end_stack);
  return IsAside(behind) ? behind : own;
}

// No rule can name all the ways to save. A line that writes files in bulk is one, along with the opening and closing
// around any. Where the user's line also trains, as `trainer.fit()` does, only the library's line that writes counts.
void FindOtherCheckpoints(const Timeline& timeline, std::vector<Slice>& slices) {
  std::set<std::optional<Frame>> training;
  for (const Occupation& occupation : timeline.occupations) {
    const std::optional<Frame> line = LocationOf(occupation.end_stack);
    if (!line) continue;
    const Phase phase = PhaseOfFrames({occupation.end_stack->begin(), std::ranges::find(*occupation.end_stack, *line)});
    if (phase != Phase::kOther && phase != Phase::kCheckpoint) training.insert(line);
  }
  std::map<const Occupation*, std::optional<Frame>> lines;
  std::set<std::optional<Frame>> writing;
  for (const Occupation& occupation : timeline.occupations) {
    std::optional<Frame>& line = lines[&occupation] = LocationOf(occupation.end_stack);
    if (const Frame* innermost = InnermostPython(occupation.end_stack);
        innermost != nullptr && training.contains(line)) {
      line = *innermost;
    }
    if (line && occupation.writes_file) writing.insert(line);
  }
  for (Slice& slice : slices) {
    const bool unclaimed =
        slice.phase != Phase::kInput && slice.phase != Phase::kCompile && slice.phase != Phase::kCollectives;
    if (unclaimed && writing.contains(lines.at(slice.occupation))) slice.phase = Phase::kCheckpoint;
  }
  const auto extend = [](auto first, auto last) {
    for (bool saving = false; first != last; ++first) {
      if (saving && first->occupation->handles_file) first->phase = Phase::kCheckpoint;
      saving = first->phase == Phase::kCheckpoint;
    }
  };
  extend(slices.begin(), slices.end());
  extend(slices.rbegin(), slices.rend());
}

// It listens for requests, waits for a thread that does, or is a library's worker that has no task.
bool AwaitsWork(const Slice& slice) {
  const Occupation& occupation = *slice.occupation;
  if (slice.use == TimeUse::kInput && !HasUserLine(occupation.stack)) return true;
  const Frame* end = InnermostPython(occupation.end_stack);
  return end != nullptr && HasRole{FrameRole::kAwaitsRequests}(*end) &&
         (occupation.end_use == TimeUse::kIo || occupation.end_use == TimeUse::kOtherWait);
}

}  // namespace

Phase PhaseOf(const Stack& stack) { return stack ? PhaseOfFrames(*stack) : Phase::kOther; }

void AssignPhases(RankTime& rank) {
  std::map<std::pair<const Occupation*, TimeUse>, Phase> known;
  rank.trains = rank.steps.value_or(0) > 0;
  for (Slice& slice : rank.slices) {
    const auto [slot, is_new] = known.try_emplace({slice.occupation, slice.use});
    if (is_new) slot->second = PhaseOf(*slice.occupation, slice.use);
    slice.phase = slot->second;
    rank.trains = rank.trains || slice.phase == Phase::kBackward;
  }
  if (rank.trains) return FindOtherCheckpoints(*rank.timeline, rank.slices);
  for (Slice& slice : rank.slices) {
    if (!AwaitsWork(slice)) continue;
    slice.use = TimeUse::kIdle;
    slice.phase = Phase::kOther;
  }
}

}  // namespace torchbpf

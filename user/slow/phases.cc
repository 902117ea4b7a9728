#include "slow/phases.h"

#include <algorithm>
#include <set>

#include "rules/frame_roles.h"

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
// around any.
void FindOtherCheckpoints(std::vector<Slice>& slices) {
  std::set<Frame> lines;
  for (const Slice& slice : slices) {
    const Frame* line = slice.occupation->writes_file ? InnermostPython(slice.occupation->end_stack) : nullptr;
    if (line != nullptr) lines.insert(*line);
  }
  for (Slice& slice : slices) {
    const Frame* line = slice.phase != Phase::kInput && slice.phase != Phase::kCompile && !lines.empty()
                            ? InnermostPython(slice.occupation->end_stack)
                            : nullptr;
    if (line != nullptr && lines.contains(*line)) slice.phase = Phase::kCheckpoint;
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

// It listens for requests, or waits for a thread that does.
bool AwaitsWork(const Slice& slice) {
  const Occupation& occupation = *slice.occupation;
  const Frame* end = InnermostPython(occupation.end_stack);
  if (end == nullptr || !occupation.end_use.IsKnown()) return false;
  return occupation.end_use.row().column == TimeColumn::kOtherWaits && occupation.end_use != TimeUse::kGil &&
         HasRole{FrameRole::kAwaitsRequests}(*end);
}

}  // namespace

Phase PhaseOf(const Stack& stack) {
  using enum FrameRole;
  if (!stack) return Phase::kOther;
  // These take in whatever they call: a compiler runs the model, and so may a backward pass or a dataset.
  for (const PhaseRoles& roles :
       {PhaseRoles{{kCompiles, Phase::kCompile}, {kSaves, Phase::kCheckpoint}, {kGetsInput, Phase::kInput}},
        PhaseRoles{{kBackward, Phase::kBackward}}}) {
    if (const std::optional<Phase> phase = FirstOf(stack->rbegin(), stack->rend(), roles)) return *phase;
  }
  return FirstOf(stack->begin(), stack->end(),
                 {{kForward, Phase::kForward}, {kOptimizes, Phase::kOptimizer}, {kCallsBack, Phase::kOther}})
      .value_or(Phase::kOther);
}

void AssignPhases(RankTime& rank) {
  std::map<std::pair<const Occupation*, TimeUse>, Phase> known;
  rank.trains = rank.timeline->steps.value_or(0) > 0;
  for (Slice& slice : rank.slices) {
    const auto [slot, is_new] = known.try_emplace({slice.occupation, slice.use});
    if (is_new) slot->second = PhaseOf(*slice.occupation, slice.use);
    slice.phase = slot->second;
    rank.trains = rank.trains || slice.phase == Phase::kBackward;
  }
  if (rank.trains) return FindOtherCheckpoints(rank.slices);
  for (Slice& slice : rank.slices) {
    if (!AwaitsWork(slice)) continue;
    slice.use = TimeUse::kIdle;
    slice.phase = Phase::kOther;
  }
}

}  // namespace torchbpf

// The ranks of a finding, sorted by where they are in the program, and the frame in which their paths part.
#pragma once

#include <optional>
#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

// Ranks whose Python frames are on the same lines.
struct Side {
  std::vector<int> threads;  // One for each rank.
  std::vector<int> ranks;
  std::vector<const Frame*> frames;  // Outermost first, as Value::frame counts them.
  // For each, a number that the same call has on every side, whatever wrappers and hooks lie between. -1 for those.
  std::vector<int> calls;

  // -1 if it is in no such call.
  int FrameOf(int call) const;
  const Frame* FrameAt(int number) const {
    return number >= 0 && number < std::ssize(frames) ? frames[number] : nullptr;
  }
  int CallAt(int number) const { return FrameAt(number) != nullptr ? calls[number] : -1; }
  // The next frame inwards that is no wrapper, or -1.
  int CalleeOf(int number) const;
  // How many such steps lead from one frame to the other.
  int CallsBetween(int one, int other) const;
};

struct RankPaths {
  std::vector<Side> sides;  // First that of a culprit, and then the largest of the others.
  // The outermost call in which the first two stand on different lines and go on to different things.
  std::optional<int> parting;
  std::optional<int> last_shared;  // That one, or else the last before they call different functions.
  std::vector<int> elsewhere;      // Ranks that have come to the program's end.
};

// It is exiting, and has come to the program's end without an error.
bool HasFinished(const Thread& thread);

RankPaths PathsOf(const InspectionIndex& job, const Cause& cause);

}  // namespace torchbpf

// How far the `for` loops that a frame is in have come.
#pragma once

#include <optional>
#include <vector>

#include "runtimes/cpython/frames.h"

namespace torchbpf::python {

// In items. The one that the loop is at counts as taken.
struct LoopPosition {
  std::optional<int64_t> taken;
  std::optional<int64_t> left;
  // Only for a loop that ends: a number that falls with each item. It is negative unless it counts what is left.
  std::optional<int64_t> countdown;
  Address generator = 0;  // If that is what it takes its items from.
};

// Outermost first. The frame has to be in at least `count` of them.
std::vector<LoopPosition> PositionsOfLoops(Frames& frames, Objects& objects, const PyFrame& frame, size_t count);

}  // namespace torchbpf::python

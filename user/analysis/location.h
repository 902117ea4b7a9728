// The frames by which a report places a thread.
#pragma once

#include <optional>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// The innermost frame in the user's own code. Without one, the innermost Python frame outside the standard library, or
// else the innermost that has a name.
std::optional<Frame> LocationOf(const Stack& stack);

// Where the user's line only starts a framework, such as with `trainer.fit()`: the frame that tells what that is doing.
// `has_wait` says that the wait is known, which tells as much as a frame of PyTorch would.
std::optional<Frame> FrameworkFrameOf(const Stack& stack, bool has_wait);

// It only passes a call on.
bool IsWrapper(const Frame& frame);

// For a Python frame: "train.py:31", or for a library's "lightning/loops/fit_loop.py:216".
std::string LineInWords(const Frame& frame);
// The same, and the line's text in backquotes if it is known.
std::string PlaceInWords(const Frame& frame);
// "main() of train.py", or for a script's top level just "train.py".
std::string FunctionInWords(const Frame& frame);

}  // namespace torchbpf

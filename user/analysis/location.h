// The frames by which a report places a thread.
#pragma once

#include <optional>

#include "absl/strings/string_view.h"
#include "rules/frame_roles.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// The innermost frame in the user's own code. Without one, the innermost Python frame outside the standard library, or
// else the innermost that has a name.
std::optional<Frame> LocationOf(const Stack& stack);

// Where the user's line only starts a framework, such as with `trainer.fit()`: the frame that tells what that is doing.
// `has_wait` says that the wait is known, which tells as much as a frame of PyTorch would.
std::optional<Frame> FrameworkFrameOf(const Stack& stack, bool has_wait);

// Whether a frame further in than all of the user's has the role.
bool CallsLibrary(const Stack& stack, FrameRole role);
// It has started ranks or workers, and only waits for them to end.
bool IsLaunching(const Stack& stack);
// It runs the user's code, and not just to launch others.
bool RunsTheProgram(const Stack& stack);

// For a thread that runs none of the user's code: the package or the shared library that it was started to run. Empty
// if that is not known.
std::string LibraryOf(const Stack& stack);

// What a job runs: the title of its oldest process that is in the user's code. `processes` has the oldest first.
std::string TitleOfJob(const Inspection& inspection, const std::vector<const Process*>& processes);

// It only passes a call on.
bool IsWrapper(const Frame& frame);

// The last part of the path, or "notebook cell".
absl::string_view NameOfFile(absl::string_view path);
// For a Python frame: "train.py", or for a library's "lightning/loops/fit_loop.py".
std::string FileInWords(const Frame& frame);
// The same with its line: "train.py:31".
std::string LineInWords(const Frame& frame);
// The same, and the line's text in backquotes if it is known.
std::string PlaceInWords(const Frame& frame);
// "main() of train.py", or for a script's top level just "train.py".
std::string FunctionInWords(const Frame& frame);

}  // namespace torchbpf

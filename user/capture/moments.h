// Turns the kernel's copies of a thread's stack into frames. A job waits in the same few places over and over, so
// most are recognised by their return addresses and not unwound again.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "runtimes/scene.h"

namespace torchbpf {

// A stack with what it waits for.
struct Site {
  Stack stack;
  std::string awaited;
  bool must_end = false;
};

// Nothing for a thread that runs no Python that we can read.
std::optional<python_walk> PythonWalkOf(const ThreadView& thread);

// Null once the process has too many of them.
std::shared_ptr<Site> SiteOfMoment(ProcessView& process, const moment_record& moment, std::span<const char> stack);

}  // namespace torchbpf

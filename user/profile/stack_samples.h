// Turns the kernel's copies of a thread's stack into frames. A job waits in the same few places over and over, so
// most are recognised by their return addresses and not unwound again.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "capture/sampled_waits.h"
#include "runtimes/cpython/interpreter.h"
#include "torchbpf/profile.h"

namespace torchbpf {

// Nothing for a thread that runs no Python that we can read.
std::optional<python_walk> PythonWalkOf(const python::Interpreters& pythons, const ThreadView& thread);

// Null once the process has too many of them.
std::shared_ptr<Site> SiteOfSample(const python::Interpreters& pythons, const ProcessView& process,
                                   const profile_sample& sample, std::span<const char> stack);

}  // namespace torchbpf

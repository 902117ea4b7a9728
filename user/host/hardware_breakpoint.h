#pragma once

#include <memory>

#include "base/files.h"
#include "target/target.h"

namespace torchbpf {

// The perf event of a breakpoint in one thread. It is not enabled yet.
UniqueFd OpenBreakpoint(int tid, Address instruction);

// It counts once and turns itself off. Nothing is written to the process, and no signal is sent.
std::unique_ptr<Breakpoint> SetHardwareBreakpoint(int tid, Address instruction);

}  // namespace torchbpf

#pragma once

#include <memory>

#include "target/target.h"

namespace torchbpf {

// It counts once and turns itself off. Nothing is written to the process, and no signal is sent.
std::unique_ptr<Breakpoint> SetHardwareBreakpoint(int tid, Address instruction);

}  // namespace torchbpf

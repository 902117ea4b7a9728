// Accelerators whose waits we cannot recognise. A hang on one must not pass for health.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

void NoteOtherAccelerator(const Readings& readings, const ProcessView& process);

}  // namespace torchbpf

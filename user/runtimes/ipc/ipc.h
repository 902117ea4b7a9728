// Waits in the kernel other than on a futex: children, pipes, sockets, file locks, I/O and sleeps.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeIpc();

}  // namespace torchbpf

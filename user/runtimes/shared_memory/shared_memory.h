// Python loops that spin or poll on memory that processes share.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime SharedMemoryRuntime();

}  // namespace torchbpf

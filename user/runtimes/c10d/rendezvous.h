// The waits at a store: of ranks while groups are made, of torchrun's agents, and the program's own.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime C10dRuntime();

}  // namespace torchbpf

// Which process is which rank of which job, and the waits at the store while groups are made. For any backend.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeRanks();

}  // namespace torchbpf

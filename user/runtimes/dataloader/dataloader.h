// A DataLoader, and the worker that owes it the next batch.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeDataLoader();

}  // namespace torchbpf

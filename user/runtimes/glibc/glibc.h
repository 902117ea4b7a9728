// The locks and other waits of glibc and libstdc++, and any futex that no other module knows.
#pragma once

#include <memory>

#include "runtimes/runtime.h"

namespace torchbpf {

std::unique_ptr<Runtime> MakeGlibc();

}  // namespace torchbpf

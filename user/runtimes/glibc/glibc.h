// The locks and other waits of glibc and libstdc++, and any futex that no other module knows.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime GlibcRuntime();

}  // namespace torchbpf

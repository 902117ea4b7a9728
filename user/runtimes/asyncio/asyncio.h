// What each asyncio task awaits, and what a thread that runs an event loop waits for.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime AsyncioRuntime();

}  // namespace torchbpf

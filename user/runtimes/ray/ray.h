// ray.get and ray.wait. An object's id contains that of the task that makes it, and a task's that of its actor.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime RayRuntime();

}  // namespace torchbpf

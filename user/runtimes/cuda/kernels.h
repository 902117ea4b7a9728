// The kernels that have not ended, in a job that was started with libtorchbpf_cupti.so.
#pragma once

#include <vector>

#include "runtimes/scene.h"

namespace torchbpf {

// The oldest of each stream, oldest first. Adds a gap if the library is there and CUPTI has refused it.
std::vector<Kernel> UnfinishedKernels(Scene& scene, ProcessView& process);

}  // namespace torchbpf

// The kernels that have not ended, in a job that was started with libtorchbpf_cupti.so.
#pragma once

#include <vector>

#include "target/job_view.h"

namespace torchbpf {

// The oldest of each stream, oldest first. Adds a gap if the library is there and CUPTI has refused it.
std::vector<Kernel> UnfinishedKernels(const JobView& job, const ProcessView& process);

}  // namespace torchbpf

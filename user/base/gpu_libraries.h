// The files of CUDA and NCCL, and of their counterparts in ROCm. Each takes a name without its folder.
#pragma once

#include "base/text.h"

namespace torchbpf {

// HIP's runtime and driver are one library, which waits in HSA's.
inline bool IsGpuDriver(absl::string_view library) {
  return StartsWithAny(library, {"libcuda.so", "libamdhip64", "libhsa-runtime64"});
}

inline bool IsNccl(absl::string_view library) { return StartsWithAny(library, {"libnccl", "librccl"}); }

// It has ProcessGroupNCCL, and in some builds NCCL itself.
inline bool IsTorchForGpus(absl::string_view library) {
  return StartsWithAny(library, {"libtorch_cuda.so", "libtorch_hip.so"});
}

}  // namespace torchbpf

// Names a GPU as an operator knows it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "runtimes/scene.h"

namespace torchbpf {

// Such as "GPU 1, 0000:19:00.0, NVIDIA H100, GPU-5c1e...". `device` is the process's own number for it, and `bus_id`
// is NCCL's form of its PCI address, or 0. With neither, it is the device files that the process has mapped.
std::string DescribeGpu(Scene& scene, const ProcessView& process, std::optional<int> device, int64_t bus_id);

}  // namespace torchbpf

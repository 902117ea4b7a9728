// Names a process's GPU as an operator would look for it.
#pragma once

#include <optional>
#include <string>

#include "target/job_view.h"

namespace torchbpf {

struct GpuIds {
  std::optional<int> visible;  // The process's own number for it, after CUDA_VISIBLE_DEVICES.
  std::optional<int> index;    // That of nvidia-smi.
  int64_t bus_id = 0;
};

// Such as "0000:19:00.0". Empty if it is not known.
std::string BusIdText(int64_t bus_id);

// Without any id, by the devices that the process has mapped. Empty if there are none.
std::string DescribeGpu(const JobView& job, const ProcessView& process, const GpuIds& ids);

// Whether the driver has given the process a context.
bool MapsAGpu(const ProcessView& process);

}  // namespace torchbpf

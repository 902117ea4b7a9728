// What can block the two ways by which the GPUs of one host exchange data: directly over PCIe, and through shared
// memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// The IOMMU if it translates for the GPU, and the bridges above it that redirect traffic between devices (ACS).
std::vector<HostEvent> PeerToPeerObstacles(const std::string& bus_id);

// Nothing unless the /dev/shm that the thread sees is too full for NCCL.
std::optional<HostEvent> FullSharedMemory(int tid);

}  // namespace torchbpf

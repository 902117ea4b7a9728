// What the stand-ins share, and the faults that a test can ask of them. See docs/development.md.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdlib>
#include <cstring>
#include <functional>

constexpr int kDevices = 8;
constexpr int kFirstBus = 0x18;

// nvidia-smi's number for the GPU at "0000:19:00.0".
inline int IndexAtBusId(const char* id) {
  return static_cast<int>(std::strtol(std::strchr(id, ':') + 1, nullptr, 16)) - kFirstBus;
}

// The usual end of one of CUDA's functions.
template <typename T, typename Value>
cudaError_t Give(T* out, Value value) {
  if (out != nullptr) *out = static_cast<T>(value);
  return cudaSuccess;
}

// Queues work for the pretend GPU, which calls `step` when all before it in the stream is done, until it returns true.
// Like a real launch, it spins while the stream's queue is full. While the stream is captured, it goes into the graph.
void StandInLaunch(cudaStream_t stream, std::function<bool()> step);
bool StandInCaptures(cudaStream_t stream);

// Waits as the driver does: by spinning, or in short sleeps after cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync).
void StandInWait(const std::function<bool()>& done);

void StandInStartDriverThreads();

extern "C" {
// This rank's next NCCL kernel moves all its data, so that its peers finish, and then never ends.
void standInLoseNextCollective();
// This GPU's NCCL kernels run that many more slices, over all channels, and then do nothing more.
void standInStopGpuAfter(int slices);
// From now on, the driver never comes back from launching one of NCCL's kernels.
void standInHoldNcclLaunches();
// cuInit never returns.
void standInHoldDriver();

// Returns once this process has a breakpoint on each of NCCL's operations, or at once if HANG_TRACED is not 1.
void standInAwaitProbes();
// For a child, just after a fork: it has copies of its parent's breakpoints, which report to no one.
void standInDropInheritedProbes();
}

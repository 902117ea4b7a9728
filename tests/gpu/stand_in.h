// What the stand-ins share, and the faults that a test can ask of them. See docs/development.md.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

// Queues work for the pretend GPU, which calls `step` when all before it in the stream is done, until it returns true.
// Like a real launch, it spins while the stream's queue is full. While the stream is captured, it goes into the graph.
void StandInLaunch(cudaStream_t stream, std::function<bool()> step);
bool StandInCaptures(cudaStream_t stream);

// Waits as the driver does: by spinning, or in short sleeps after cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync).
void StandInWait(const std::function<bool()>& done);

void StandInStartDriverThreads();

extern "C" {
// This rank's next collective meets its peers, which finish it, and then never ends here.
void standInLoseNextCollective();
// The communicator has lost a peer on the network, and says so to whoever asks.
void standInFailNetwork(struct ncclComm* comm);
// This thread's next ncclGroupEnd spins for ever before it launches anything.
void standInSpinInNextGroupEnd();
// The communicator says that a graph has captured it, and its collectives go uncounted, as replayed ones do.
void standInCaptureFromNowOn(struct ncclComm* comm);
// cuInit never returns.
void standInHoldDriver();

// Returns once this process has a breakpoint on each of NCCL's operations, or at once if HANG_TRACED is not 1.
void standInAwaitProbes();
// For a child, just after a fork: it has copies of its parent's breakpoints, which report to no one.
void standInDropInheritedProbes();
}

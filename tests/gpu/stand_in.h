// What the two stand-ins share, and the faults that a test can ask of them. See docs/development.md.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>

// Queues work for the pretend GPU, which calls `step` when all before it in the stream is done, until it returns true.
// Like a real launch, it spins while the stream's queue is full.
void StandInLaunch(cudaStream_t stream, std::function<bool()> step);

// Waits as the driver does: by spinning, or in short sleeps after cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync).
void StandInWait(const std::function<bool()>& done);

extern "C" {
// This rank's next collective meets its peers, which finish it, and then never ends here.
void standInLoseNextCollective();
// This thread's next ncclGroupEnd spins for ever before it launches anything.
void standInSpinInNextGroupEnd();
// The communicator says that a graph has captured it, and its collectives go uncounted, as replayed ones do.
void standInCaptureFromNowOn(struct ncclComm* comm);
}

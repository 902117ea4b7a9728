// Rank 1's communicator has lost the network in the middle of an all-reduce, and no watchdog asks it.
// expect: stall
// certainty: inferred
// advice: look at the GPU, the network or NCCL | NCCL has the error ncclRemoteError on rank 1
// cause: device
// marks: 1
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(2, [](Rank& rank) {
    if (rank.number == 1) standInLoseNextCollective();
    rank.AllReduce();
    if (rank.number == 1) {
      standInFailNetwork(rank.communicators[0]);
      HANG_WAITER();
    }
    cudaStreamSynchronize(rank.stream);
    pause();
  });
}

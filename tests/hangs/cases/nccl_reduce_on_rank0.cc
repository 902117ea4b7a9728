// Rank 0 makes an extra call, so that it only seems to be ahead.
// expect: mismatch
// certainty: inferred
// certainty in live: proven
// advice: All ranks must make the same collective
// marks: 3
// says: rank 0 is at odds
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(3, [](Rank& rank) {
    if (rank.number == 0) {
      ncclReduce(rank.data.data(), rank.data.data(), kLarge, ncclFloat, ncclSum, 0, rank.communicators[0], rank.stream);
      rank.AllReduce(kLarge);
      HANG_CULPRIT();
      cudaStreamSynchronize(rank.stream);
    }
    rank.AllReduce(kLarge);
    HANG_WAITER();
    cudaStreamSynchronize(rank.stream);
  });
}

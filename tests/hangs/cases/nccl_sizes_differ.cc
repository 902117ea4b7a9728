// Rank 2 passes another size, which only the probes see.
// expect: mismatch
// certainty: proven
// advice: All ranks must pass the same shape
// marks: 3
// modes: live
// says: same shape
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(3, [](Rank& rank) {
    rank.AllReduce(rank.number == 2 ? 2 * kLarge : kLarge);
    rank.AllReduce(kLarge, 1);
    if (rank.number == 2) {
      HANG_CULPRIT();
      cudaStreamSynchronize(rank.stream);
    }
    HANG_WAITER();
    cudaStreamSynchronize(rank.stream);
  });
}

// Two communicators in opposite order. A late look cannot tell this from a fault of the GPU, and has to say so.
// expect: deadlock
// certainty: inferred
// advice: Ranks that share groups must use them
// marks: 2
// modes: live
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(2, [](Rank& rank) {
    rank.AllReduce(1, rank.number);
    rank.AllReduce(1, 1 - rank.number);
    HANG_CULPRIT();
    cudaStreamSynchronize(rank.stream);
    pause();
  });
}

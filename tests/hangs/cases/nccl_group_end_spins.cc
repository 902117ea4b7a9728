// Rank 1 never comes back from ncclGroupEnd.
// expect: stall
// certainty: proven
// advice: It has not come back from NCCL
// marks: 2
// says: ncclGroupEnd to return
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(2, [](Rank& rank) {
    ncclGroupStart();
    rank.AllReduce();
    if (rank.number == 1) {
      standInHoldNcclLaunches();
      HANG_CULPRIT();
      ncclGroupEnd();
    }
    ncclGroupEnd();
    HANG_WAITER();
    cudaStreamSynchronize(rank.stream);
  });
}

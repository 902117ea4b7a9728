// Without DWARF there are no counts. Rank 1 is the one that does not wait for its GPU.
// expect: stall
// certainty: inferred
// advice: It waits for input or for
// marks: 3
// says: for rank 1
// gpu: stripped
#include "nccl_job.h"

int main() {
  return Launch(3, [](Rank& rank) {
    if (rank.number == 1) {
      HANG_CULPRIT();
      pause();
    }
    void* scratch = nullptr;
    cudaMalloc(&scratch, 512);
    rank.AllReduce();
    HANG_WAITER();
    cudaFree(scratch);
  });
}

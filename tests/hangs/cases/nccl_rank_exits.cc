// Rank 0 takes one step fewer, and exits.
// expect: abandoned
// certainty: inferred
// advice: The collective is a symptom
// marks: 2
// says: rank 0
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(2, [](Rank& rank) {
    if (rank.number == 0) {
      HANG_RANK_GONE(0);
      return;
    }
    rank.AllReduce();
    HANG_WAITER();
    cudaDeviceSynchronize();
  });
}

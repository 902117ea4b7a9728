// Rank 0 never synchronises. It runs ahead of the sleeping rank 1 until a launch blocks.
// expect: stall
// certainty: proven
// advice: It waits for input or for
// marks: 2
// says: for rank 1
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(2, [](Rank& rank) {
    if (rank.number == 1) {
      HANG_CULPRIT();
      pause();
    }
    HANG_WAITER();
    while (true) rank.AllReduce();
  });
}

// The same all-reduce ends on rank 0 and on neither of the others, which sleep in a blocking copy.
// expect: stall
// certainty: inferred
// advice: could not be compared
// advice in live: The program's calls agree
// cause: device
// marks: 2
// says: ranks 1,2 did not finish
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(3, [](Rank& rank) {
    cudaSetDeviceFlags(cudaDeviceScheduleBlockingSync);
    if (rank.number > 0) {
      standInLoseNextCollective();
      HANG_WAITER();
    }
    rank.AllReduce();
    cudaMemcpyAsync(&rank.data[1], rank.data.data(), sizeof(float), cudaMemcpyDeviceToHost, rank.stream);
    pause();
  });
}

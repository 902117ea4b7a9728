// It spends nearly all its time spinning on one line, and has no collective to count.
// expect: healthy
// marks: 1
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(1, [](Rank& rank) {
    HANG_STEADY();
    while (true) {
      StandInLaunch(rank.stream, [polls = 0]() mutable { return ++polls > 200; });
      cudaStreamSynchronize(rank.stream);
    }
  });
}

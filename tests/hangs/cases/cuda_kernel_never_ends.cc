// One process, and a kernel that does not end.
// expect: stall
// certainty: inferred
// advice: The GPU has not finished what was
// marks: 1
// says: did not finish|GPU has not finished
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(1, [](Rank& rank) {
    cudaEvent_t event = nullptr;
    cudaEventCreate(&event);
    StandInLaunch(rank.stream, [] { return false; });
    cudaEventRecord(event, rank.stream);
    HANG_CULPRIT();
    cudaEventSynchronize(event);
  });
}

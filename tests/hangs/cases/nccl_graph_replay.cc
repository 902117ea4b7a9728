// The collective is replayed from a CUDA graph, so no count shows that rank 1 has left it out.
// expect: stall
// certainty: inferred
// advice: It waits for input or for
// marks: 2
// says: for rank 1
// gpu: stand-in
#include "nccl_job.h"

int main() {
  return Launch(2, [](Rank& rank) {
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t instance = nullptr;
    cudaStreamBeginCapture(rank.stream, cudaStreamCaptureModeGlobal);
    rank.AllReduce();
    cudaStreamEndCapture(rank.stream, &graph);
    cudaGraphInstantiateWithFlags(&instance, graph, 0);
    if (rank.number == 1) {
      HANG_CULPRIT();
      pause();
    }
    cudaGraphLaunch(instance, rank.stream);
    HANG_WAITER();
    cudaStreamSynchronize(rank.stream);
  });
}

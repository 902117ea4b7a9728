// A program waits in the barrier of a TCPStore for a second rank, which was never started.
// expect: stall
// certainty: inferred
// advice: Find the rank that should set that key
// marks: 1
// torch: 2.16
// matrix: only
#include <torch/csrc/distributed/c10d/TCPStore.hpp>

#include "hang.h"

int main() {
  c10d::TCPStore store("127.0.0.1", {.port = 29500, .isServer = true, .waitWorkers = false});
  HANG_CULPRIT();
  store.barrier("start", 2, std::chrono::hours(1));
}

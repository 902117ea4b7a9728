// The thread that starts a parallel region holds a mutex which the other thread of its team needs.
// expect: deadlock
// certainty: inferred
// advice: Release the lock before waiting for a
// marks: 2
// flags: -fopenmp
// says: openmp_barrier:
#include <mutex>

#include "hang.h"

std::mutex stats_mutex;

void Count() {
  if (gettid() == getpid()) return;
  HANG_CULPRIT();
  const std::lock_guard lock(stats_mutex);
}

int main() {
  const std::lock_guard lock(stats_mutex);
  HANG_CULPRIT_ANYWHERE();
#pragma omp parallel num_threads(2)
  Count();
}

// Two threads take two locks of one kind in opposite order, beside a thread that ticks on.
// expect: deadlock
// certainty: proven
// certainty in timed: inferred
// advice: Take these locks in the same order
// marks: 3
// variants: recursive errorcheck adaptive robust inherit timed read_behind_write write_behind_write stdio
// says: mutex: |rwlock: |stdio_lock:
#include <pthread.h>

#include <array>
#include <latch>
#include <string>
#include <thread>

#include "hang.h"

std::string kind;
std::array<pthread_mutex_t, 2> mutexes;
std::array<pthread_rwlock_t, 2> rwlocks;
std::array<FILE*, 2> streams;
std::latch both_hold_one(2);

void Take(int index, bool second) {
  const timespec next_hour{time(nullptr) + 3600, 0};
  if (kind == "stdio") {
    flockfile(streams[index]);
  } else if (kind == "read_behind_write" && second) {
    pthread_rwlock_rdlock(&rwlocks[index]);
  } else if (kind.ends_with("behind_write")) {
    pthread_rwlock_wrlock(&rwlocks[index]);
  } else if (kind == "timed") {
    pthread_mutex_timedlock(&mutexes[index], &next_hour);
  } else {
    pthread_mutex_lock(&mutexes[index]);
  }
}

void Swap(int mine) {
  Take(mine, false);
  both_hold_one.arrive_and_wait();
  HANG_CULPRIT_ANYWHERE();
  Take(1 - mine, true);
}

int main(int /*argc*/, char** argv) {
  kind = argv[1];
  pthread_mutexattr_t attributes;
  pthread_mutexattr_init(&attributes);
  if (kind == "recursive") pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_RECURSIVE);
  if (kind == "errorcheck") pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ERRORCHECK);
  if (kind == "adaptive") pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
  if (kind == "robust") pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST);
  pthread_mutex_init(mutexes.data(), &attributes);
  // The kernel refuses a cycle made only of these.
  if (kind == "inherit") pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
  pthread_mutex_init(&mutexes[1], &attributes);
  streams = {std::tmpfile(), std::tmpfile()};

  std::thread([] {
    for (;;) usleep(20'000);
  }).detach();
  const std::jthread first(Swap, 0);
  const std::jthread second(Swap, 1);
  HANG_WAITER();
}

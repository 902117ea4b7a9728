// A mutex's holder is busy with something that never ends, and three threads queue behind it.
// expect: stall
// certainty: proven
// advice: It sleeps briefly again and again
// advice in spins: It is still computing, or spins in a loop. If that
// advice in semaphore: Find out what the marked line
// marks: 4
// variants: sleeps spins semaphore
#include <semaphore.h>

#include <atomic>
#include <mutex>
#include <string>
#include <thread>

#include "hang.h"

std::mutex cache_mutex;
std::atomic<bool> ready = false;

void Read() {
  HANG_WAITER();
  const std::lock_guard lock(cache_mutex);
}

int main(int /*argc*/, char** argv) {
  const std::string how = argv[1];
  sem_t never;
  sem_init(&never, 0, 0);
  const std::lock_guard lock(cache_mutex);
  for (int i = 0; i < 3; ++i) std::thread(Read).detach();
  if (how == "sleeps") {
    HANG_CULPRIT();
    while (!ready) usleep(10'000);
  } else if (how == "spins") {
    HANG_CULPRIT();
    while (!ready) time(nullptr);
  } else {
    HANG_CULPRIT();
    sem_wait(&never);
  }
}

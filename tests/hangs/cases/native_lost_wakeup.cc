// A producer and a consumer wake each other until one notification is skipped. No lock is held, so only the history
// of who wakes whom shows the cycle.
// expect: deadlock
// certainty: inferred
// advice: Each waits for a signal that only
// marks: 2
// modes: live
// says: condition:
#include <condition_variable>
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex mutex;
std::condition_variable filled, emptied;
bool full = false;
constexpr int kRounds = 20;

void Consume() {
  for (int round = 0;; ++round) {
    std::unique_lock lock(mutex);
    if (round == kRounds) HANG_CULPRIT();
    while (!full) filled.wait(lock);
    lock.unlock();
    usleep(2000);
    lock.lock();
    full = false;
    if (round != kRounds - 1) emptied.notify_one();
  }
}

int main() {
  std::thread(Consume).detach();
  for (int round = 0;; ++round) {
    usleep(2000);
    std::unique_lock lock(mutex);
    full = true;
    filled.notify_one();
    if (round == kRounds - 1) HANG_CULPRIT();
    while (full) emptied.wait(lock);
  }
}

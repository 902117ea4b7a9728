// A logger thread holds its mutex at the moment of a fork, and lets go of it only in the parent.
// expect: abandoned
// certainty: proven
// advice: A fork copies locks as they are
// marks: 3
// says: left behind by a fork
#include <sys/wait.h>

#include <latch>
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex log_mutex;
std::latch logging(1), forked(1);

void Flush() {
  std::unique_lock lock(log_mutex);
  HANG_GONE();
  logging.count_down();
  forked.wait();
  lock.unlock();
  pause();
}

int main() {
  std::thread(Flush).detach();
  logging.wait();
  const pid_t child = fork();
  HANG_WAITER();
  if (child == 0) log_mutex.lock();
  forked.count_down();
  siginfo_t ended;
  waitid(P_PID, child, &ended, WEXITED);
}

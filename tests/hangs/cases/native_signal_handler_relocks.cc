// A signal arrives while a thread holds the log's mutex, and its handler logs too. The main thread has already exited.
// expect: deadlock
// certainty: proven
// advice: It already holds what it asks
// marks: 1
#include <pthread.h>

#include <csignal>
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex log_mutex;

void OnSignal(int /*signal*/) {
  HANG_CULPRIT();
  const std::lock_guard lock(log_mutex);
}

int main() {
  std::signal(SIGUSR1, OnSignal);  // NOLINT(bugprone-signal-handler): that is the bug.
  std::thread([] {
    const std::lock_guard lock(log_mutex);
    std::raise(SIGUSR1);
  }).detach();
  pthread_exit(nullptr);
}

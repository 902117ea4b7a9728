// A program with no symbols and no shared C library holds a mutex while it joins a thread that needs it.
// expect: deadlock
// certainty: proven
// advice: Release the lock before waiting for a
// marks: 2
// flags: -static -s
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex state_mutex;

int main() {
  const std::lock_guard lock(state_mutex);
  const std::jthread worker([] {
    HANG_CULPRIT_ANYWHERE();
    const std::lock_guard inner(state_mutex);
  });
  HANG_CULPRIT_ANYWHERE();
}

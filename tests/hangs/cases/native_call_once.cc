// A call_once initialiser needs a mutex whose holder waits for the same call_once.
// expect: deadlock
// certainty: inferred
// advice: An initialiser that runs once must not
// marks: 2
// says: once:
#include <latch>
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex device_mutex;
std::once_flag driver_loaded;
std::latch loading(1);

void LoadDriver() {
  loading.count_down();
  HANG_CULPRIT();
  const std::lock_guard lock(device_mutex);
}

int main() {
  const std::lock_guard lock(device_mutex);
  std::thread([] { std::call_once(driver_loaded, LoadDriver); }).detach();
  loading.wait();
  HANG_CULPRIT();
  std::call_once(driver_loaded, LoadDriver);
}

// One thread walks the loaded libraries and needs a mutex. Its holder asks for the loader's lock too.
// expect: deadlock
// certainty: proven
// advice: A library's constructors run under the loader's
// marks: 2
// says: loader_lock:
#include <link.h>

#include <latch>
#include <mutex>
#include <thread>

#include "hang.h"

std::mutex symbols_mutex;
std::latch walking(1);

int Index(dl_phdr_info* /*library*/, size_t /*size*/, void* /*context*/) {
  walking.count_down();
  HANG_CULPRIT();
  const std::lock_guard lock(symbols_mutex);
  return 1;
}

int main() {
  const std::lock_guard lock(symbols_mutex);
  std::thread([] { dl_iterate_phdr(Index, nullptr); }).detach();
  walking.wait();
  HANG_CULPRIT();
  dl_iterate_phdr(Index, nullptr);
}

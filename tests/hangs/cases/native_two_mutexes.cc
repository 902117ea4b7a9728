// Two threads each lock their own cache and then the other's, and the main thread joins them.
// expect: deadlock
// certainty: proven
// advice: Take these locks in the same order
// marks: 3
#include <latch>
#include <mutex>
#include <thread>
#include <vector>

#include "hang.h"

struct Cache {
  std::mutex mutex;
  std::vector<int> blocks{1, 2, 3};
};

std::latch both_hold_one(2);

void Borrow(Cache& mine, Cache& theirs) {
  std::lock_guard outer(mine.mutex);
  both_hold_one.arrive_and_wait();
  HANG_CULPRIT();
  std::lock_guard inner(theirs.mutex);
  mine.blocks.push_back(theirs.blocks.back());
  theirs.blocks.pop_back();
}

int main() {
  Cache small, large;
  std::thread first([&] { Borrow(small, large); });
  std::thread second([&] { Borrow(large, small); });
  HANG_WAITER();
  first.join();
  second.join();
}

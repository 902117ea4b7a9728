#pragma once

#include <algorithm>
#include <atomic>
#include <thread>
#include <vector>

namespace torchbpf {

// Calls `work(index)` for each index below `count`, on at most `threads` threads.
template <typename Work>
void InParallel(size_t count, size_t threads, Work work) {
  std::atomic<size_t> next = 0;
  const auto take_turns = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  std::vector<std::jthread> others;
  while (others.size() + 1 < std::min(count, threads)) others.emplace_back(take_turns);
  take_turns();
}

}  // namespace torchbpf

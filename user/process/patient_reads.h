// Reads that may never return, as on a dead network mount. Someone else makes them, and we wait only so long.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"

namespace torchbpf {

struct Errand {
  int tid = 0;        // On whose behalf.
  std::string what;   // Completes "a read of ... timed out".
  std::string place;  // After a timeout, errands to the same place fail at once for a while.
  bool essential = false;
};

// A child process. A thread would not do: one that waits for a FUSE server cannot even be killed, and would keep us
// from ending. For that reason too it holds none of our descriptors.
class Courier {
 public:
  // Returns a file in memory with what `work` has copied. None if it returns false, or gets nowhere for a few seconds.
  static UniqueFd Send(const Errand& errand, const std::function<bool(Courier&)>& work);

  // To the same offset, so that what is left out stays a hole.
  bool Copy(int from, uint64_t offset, uint64_t size);
  bool Resize(uint64_t size) const;

 private:
  Courier(int copy, int progress) : copy_(copy), progress_(progress) {}

  int copy_;
  int progress_;
};

// For the files of /proc/PID that need the lock on its mappings, which a thread that is stuck may hold.
// Fails with kDeadlineExceeded.
absl::StatusOr<std::string> ReadMemoryFile(const std::string& path, size_t limit);

// The errands that have timed out, or were refused for that, since the last call.
std::vector<Errand> TakeTimeouts();

}  // namespace torchbpf

// Reads that may never return, as on a dead network mount. Someone else makes them, and we wait only so long.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"
#include "target/proc_text.h"

namespace torchbpf {

struct ReadRequest {
  int tid = 0;        // On whose behalf.
  std::string what;   // Completes "a read of ... timed out".
  std::string place;  // After a timeout, requests to the same place fail at once for a while.
  bool essential = false;
  int kept = -1;  // A descriptor that the reader needs.
};

// A child process. A thread would not do: one that waits for a FUSE server cannot even be killed, and would keep us
// from ending. For that reason too it holds no other descriptor of ours.
class ReaderProcess {
 public:
  // Returns a file of our own with what `work` has copied. None if it returns false, or gets nowhere for a few seconds.
  static UniqueFd Run(const ReadRequest& request, const std::function<bool(ReaderProcess&)>& work);

  // To the same offset, so that what is left out stays a hole.
  bool Copy(int from, uint64_t offset, uint64_t size);
  bool Resize(uint64_t size) const;
  bool Write(absl::string_view bytes) const { return WriteAll(copy_, bytes).ok(); }

  // As BecomeUser does. `user_namespace` is a link in /proc.
  bool Become(const TaskStatus& user, const std::string& user_namespace);

 private:
  ReaderProcess(int copy, int progress) : copy_(copy), progress_(progress) {}

  int copy_;
  int progress_;
  bool ends_itself_ = false;
};

// For the files of /proc/PID that need the lock on its mappings, which a thread that is stuck may hold.
// Fails with kDeadlineExceeded.
absl::StatusOr<std::string> ReadMemoryFile(const std::string& path, size_t limit);

// The requests that have timed out, or were refused for that, since the last call.
std::vector<ReadRequest> TakeTimeouts();

}  // namespace torchbpf

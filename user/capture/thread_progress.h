// Whether one thread gets anywhere, from signs that need no recognised wait.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "target/job_view.h"

namespace torchbpf {

class ThreadProgress {
 public:
  // Call it for each inspection. `served` says that something that the thread was waiting for has come since the last.
  // `in_same_loop` says that it still goes round the loop of one wait, whose variables can only count the rounds.
  // It sets the fields of `thread` from `quiet_ns` on.
  void Update(const ThreadView& view, Nanos now, bool served, bool in_same_loop, Thread& thread);

  Nanos quiet_since() const { return quiet_since_; }
  bool moved() const { return moved_; }
  // For work that was done on its behalf.
  void MovedAt(Nanos time) { quiet_since_ = std::max(quiet_since_, time); }

 private:
  bool ShowsASign(const ThreadView& view, Nanos elapsed, bool busy, bool in_same_loop) const;

  Nanos last_inspection_ = 0;
  Nanos quiet_since_ = 0;
  bool moved_ = false;
  int wakes_ = 0;
  bool was_running_ = false;
  Nanos cpu_ns_ = 0;
  uint64_t io_bytes_ = 0;
  WorkSigns signs_;
  std::vector<uint64_t> places_;  // The latest, each once.
};

}  // namespace torchbpf

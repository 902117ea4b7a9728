// Follows a thread that polls for a lock with hardware breakpoints on its two system calls: the one that fails, and
// the sleep. Only that thread pays for them, and they change none of its memory.
#pragma once

#include <map>
#include <vector>

#include "kernel/tracer.h"

namespace torchbpf {

class PollBreakpoints {
 public:
  explicit PollBreakpoints(const Tracer& tracer) : tracer_(tracer) {}

  // Follows these threads and no others. Returns whether it could follow them all.
  // `traced_since` is the time from which their calls have been seen without a gap.
  bool Follow(const std::map<int, poll_sites>& threads, Nanos traced_since);

  // By tid: since when its calls have been seen.
  std::map<int, Nanos> Followed() const;

 private:
  struct Thread {
    poll_sites sites{};
    Nanos since = 0;
    std::vector<Link> links;
  };

  std::vector<Link> Attach(int tid, const poll_sites& sites) const;

  const Tracer& tracer_;
  std::map<int, Thread> threads_;
};

}  // namespace torchbpf

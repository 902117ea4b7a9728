// Follows a job's processes and lists their threads, from /proc alone.
#pragma once

#include <map>
#include <set>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "host/scheduler_clocks.h"
#include "target/thread_facts.h"

namespace torchbpf {

class ProcThreads {
 public:
  void Watch(int pid);

  // Brings `watched` up to date. A child that is orphaned between two calls is missed.
  void FindDescendants();
  // By pid: when each started, as an id alone may be reused.
  const std::map<int, Nanos>& watched() const { return watched_; }

  absl::StatusOr<std::vector<ThreadFacts>> List();

 private:
  std::optional<ThreadFacts> ReadThread(int pid, int tid) const;

  std::map<int, Nanos> watched_;
  std::set<int> strangers_;  // Known not to descend from those.
  absl::flat_hash_map<int, ThreadFacts> last_;
  Nanos last_listed_ = 0;
  std::optional<Nanos> suspended_;  // How far the clock since boot is ahead of the monotonic one.
  SchedulerClocks clocks_;
};

}  // namespace torchbpf

// Joins up what successive inspections show into waits that last, and gives them their age.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "capture/thread_progress.h"
#include "runtimes/runtime.h"

namespace torchbpf {

struct SeenThread {
  const ThreadView* view = nullptr;
  std::optional<SeenWait> wait;
  std::optional<SeenTask> task;
  std::vector<Provision> provides;
};

class WaitTracker {
 public:
  // Fills in the threads and the resources of `inspection`, whose time must be set.
  void Track(std::vector<SeenThread> seen, Inspection& inspection);

 private:
  struct ThreadPast {
    Nanos start_ns = 0;
    Nanos cpu_ns = 0;
    uint64_t place = 0;
    std::optional<SeenWait> wait;
    Wait episode;
    int inspections_missed = 0;
    std::optional<SeenTask> task;
    bool served = false;  // What it was waiting for at the inspection before has come.
    ThreadProgress progress;
    int parent_pid = 0;  // Of a main thread.
  };

  struct ResourcePast {
    Resource resource;
    uint64_t token = 0;
    bool holder_seen_twice = false;
    int inspections_without_holder = 0;
  };

  void TrackWait(SeenThread& seen, const ThreadPast& past, Nanos now, ThreadPast& present);
  void TrackTask(SeenThread& seen, const ThreadPast& past, Nanos now, ThreadPast& present) const;
  absl::flat_hash_map<int, Nanos> LastMovesOfEndedChildren() const;
  void TrackResources(const std::map<int, uint64_t>& tokens, Inspection& inspection);

  Nanos last_inspection_ns_ = 0;
  absl::flat_hash_map<int, ThreadPast> threads_;
  absl::flat_hash_map<std::string, ResourcePast> resources_;
  absl::flat_hash_set<int> live_;  // The threads of the inspection that is being tracked.
  std::set<std::string> served_;   // The resources that have let a waiter through since the last inspection.
};

}  // namespace torchbpf

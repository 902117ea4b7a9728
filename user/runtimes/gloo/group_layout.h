// A ProcessGroupGloo, found through its worker threads. That needs no scan of the heap, and passes over the stale
// copies in a forked child, which has no such threads.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/job_view.h"
#include "target/rtti.h"

namespace torchbpf::gloo {

// What does not change over a group's life.
struct GroupObject {
  Address address = 0;
  Address counter = 0;           // Of the collectives issued. The queue of work and the work in progress follow it.
  std::vector<Address> workers;  // Their pthread ids.
  std::vector<Address> contexts;
  std::string name;
  StoreId store;
  int rank = 0;
  int size = 0;
  bool standalone = false;  // Its store has none of the prefixes that init_process_group adds.
};

struct Backlog {
  uint32_t issued = 0;
  std::vector<Address> running;  // By worker; 0 for an idle one.
  std::vector<Address> queued;
};

// The frame of ProcessGroupGloo::runLoop, for a worker thread.
const NativeFrame* WorkerFrame(const ThreadView& thread);

// Nothing if the group is not laid out as we know it.
std::optional<GroupObject> GroupOfWorker(const ThreadView& worker, Rtti& rtti);
std::optional<Backlog> ReadBacklog(Memory& memory, const GroupObject& group);

}  // namespace torchbpf::gloo

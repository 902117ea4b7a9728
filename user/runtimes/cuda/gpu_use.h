// What the CUDA and the NCCL module tell each other about a process, within one look.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtimes/ranks/local_group.h"

namespace torchbpf {

// A call that a thread can be held up in by its GPU, or by other ranks.
struct GpuCall {
  enum class Kind { kWaiting, kEntering, kConnecting };
  Kind kind = Kind::kWaiting;
  std::string name;
  Address returns_to = 0;
  uint64_t visit = 0;  // Changes when the thread has returned and come back.
  bool exact = true;   // False if that cannot be told.
  bool lasting = false;
};

struct LocalQueued {
  const LocalGroup* group = nullptr;
  Queued queued;  // With the ranks of the group, and without its index.
  Nanos age_ns = 0;
};

struct GpuUse {
  // From the CUDA module's Prepare.
  std::map<int, GpuCall> calls;  // By tid.
  bool replays_graphs = false;

  // From the NCCL module's Connect.
  Device device;
  std::vector<LocalQueued> queue;
  std::set<int> watchdogs;
  int64_t bus_id = 0;
  uint64_t progress = 0;  // Changes when the process launches or finishes an operation.
};

// Of the whole scene. The dear reads are made only while this is true.
struct GpuSuspicion {
  Nanos at = -1;
};
inline bool GpuWaitLasts(Scene& scene) { return scene.states.Get<GpuSuspicion>().at == scene.now; }

}  // namespace torchbpf

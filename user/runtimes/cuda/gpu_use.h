// What the readers of CUDA and of NCCL make of each process's use of its GPU.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtimes/c10d/local_group.h"
#include "runtimes/cuda/gpus.h"
#include "runtimes/cuda/host_calls.h"

namespace torchbpf {

// A call that a thread can be held up in by its GPU, or by other ranks.
struct GpuCall {
  GpuCallKind kind = GpuCallKind::kWaiting;
  std::string name;
  Address returns_to = 0;
  uint64_t visit = 0;  // Changes when the thread has returned and come back.
  bool exact = true;   // False if that cannot be told.
  bool lasting = false;
  bool loads = false;  // A kernel.
};

struct LocalQueued {
  const LocalGroup* group = nullptr;
  Queued queued;  // With the ranks of the group, and without its index.
  Nanos age_ns = 0;
  uint64_t id = 0;  // Tells apart operations that have no number, where the source can.
};

struct CallsOfProcess {
  std::map<int, GpuCall> by_tid;
  bool replays_graphs = false;
};

struct GpuCalls {
  PerProcess<CallsOfProcess> processes;
  bool any_lasts = false;  // The expensive reads are made only then.
};

struct GpuUse {
  Device device;
  std::vector<LocalQueued> queue;
  std::set<int> watchdogs;
  std::map<int, std::string> closing;  // By tid, the name of the group that a thread is destroying.
  GpuIds gpu;
  uint64_t progress = 0;  // Changes when the process launches or finishes an operation.
};

struct GpuReadings {
  PerProcess<GpuUse> uses;
  std::vector<Device> devices;
};

}  // namespace torchbpf

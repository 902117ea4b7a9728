// The copies of NCCL in a process, and where each keeps the fields of a communicator.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/job_view.h"

namespace torchbpf::nccl {

// From 2.21, a live communicator begins and ends with this.
inline constexpr uint64_t kMagic = 0x0280028002800280;

struct Layout {
  int version = 0;  // Such as 22705.
  std::string source;
  bool has_magic = false;
  uint64_t rank = 0;
  uint64_t size = 0;
  uint64_t device = 0;
  uint64_t hash = 0;
  // The rest are 0 where they are not known. Only DWARF gives them.
  uint64_t end_magic = 0;
  uint64_t bus_id = 0;
  uint64_t nvml_device = 0;
  uint64_t error = 0;
  uint64_t proxy = 0;
  uint64_t proxy_error = 0;  // In what `proxy` points to.
  uint64_t nodes = 0;
  uint64_t node = 0;
  uint64_t graph_references = 0;
  uint64_t counters = 0;
  int counter_count = 0;  // One for each kind of collective, or one for all.
};

// Whether it is a library of its own or linked into another file.
std::vector<const Module*> Libraries(const ProcessView& process);

// PyTorch's library with ProcessGroupNCCL, or null.
const Module* TorchForGpus(const ProcessView& process);

// Null if it has neither DWARF nor accessors that we can decode.
const Layout* LayoutOf(const ProcessView& process, const Module& library);

std::string VersionText(int version);

}  // namespace torchbpf::nccl

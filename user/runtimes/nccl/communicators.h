// The live communicators of a process.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <vector>

#include "runtimes/cuda/gpus.h"
#include "runtimes/nccl/library.h"

namespace torchbpf::nccl {

struct LiveCommunicator {
  Communicator facts;
  const Layout* layout = nullptr;
  const Module* library = nullptr;
  std::optional<int64_t> launched;  // Collectives, of which any may be unfinished.
  GpuIds gpu;

  bool one_host() const { return facts.hosts == 1; }
  // A CUDA graph has captured some of its work, and replays it uncounted.
  bool in_graph() const { return facts.graphs > 0; }
};

// Nothing unless there is a communicator at `address`, by the layout of one of the process's libraries.
std::optional<LiveCommunicator> ReadCommunicator(const ProcessView& process, Address address);

// Those in NCCL's own table, which it keeps from 2.24 unless RAS is off.
std::vector<Address> ListedCommunicators(const ProcessView& process);

// The one that a thread inside NCCL is working on. NCCL takes it out of that table as it begins to destroy it.
std::optional<LiveCommunicator> CommunicatorOnStack(const ThreadView& thread);

// False if each library has that table and runs no thread, which it would for any communicator.
bool MayHaveUnlisted(const ProcessView& process);

// The last resort. It finds none before 2.21.
std::vector<Address> ScanForCommunicators(const ProcessView& process);

}  // namespace torchbpf::nccl

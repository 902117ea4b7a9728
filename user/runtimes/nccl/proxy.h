// NCCL's proxy thread, which moves a communicator's data between the GPU and the network. Its counters are in host
// memory, and lie above the plugin for sockets, InfiniBand or EFA.
#pragma once

#include <optional>

#include "runtimes/nccl/communicators.h"

namespace torchbpf::nccl {

// Keeps what it has read of one communicator, so that one that is busy or unused costs next to nothing.
class ProxyReader {
 public:
  // Nothing for a communicator on one host, without DWARF, or while its launches go on and it is not `wanted`.
  std::optional<Proxy> Read(const ProcessView& process, const LiveCommunicator& communicator, bool wanted);

  // How often its counters were seen to move although nothing was launched.
  uint64_t moves() const { return moves_; }

 private:
  std::optional<uint64_t> launches_;
  std::optional<Proxy> last_;
  uint64_t moves_ = 0;
};

}  // namespace torchbpf::nccl

// libzmq's sockets, and the connections that its I/O threads keep for them. They are known by their shape alone.
#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "target/job_view.h"
#include "target/rtti.h"

namespace torchbpf::zeromq {

struct Socket {
  std::string type;  // Such as "req".
  std::set<std::string> endpoints;
};

// Nothing if `address` is that of no socket.
std::optional<Socket> ReadSocket(Memory& memory, Rtti& rtti, Address address);

struct Peers {
  std::set<Party> parties;
  bool bound = false;       // New ones can connect.
  bool in_process = false;  // Some endpoint leads to another thread, or is of a kind that we do not follow.
};

Peers PeersOf(const JobView& job, const ProcessView& process, const Socket& socket);

}  // namespace torchbpf::zeromq

// What the host says of its hardware: the kernel log's lines on GPU faults and on running out of memory, and the
// InfiniBand ports that are down.
#pragma once

#include <deque>
#include <string>
#include <vector>

#include "base/files.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

std::string HostName();

class HostEvents {
 public:
  // Lines of the log from `since` on, which is in monotonic time. Ports matter only to a job that uses GPUs.
  std::vector<HostEvent> Read(Nanos since, bool with_ports);

 private:
  void ReadLog();

  UniqueFd log_;
  std::deque<std::pair<Nanos, HostEvent>> lines_;
};

}  // namespace torchbpf

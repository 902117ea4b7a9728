// What the host says of its hardware: the kernel log's lines on faults, and the state of what lies between GPUs.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "base/files.h"
#include "host/infiniband.h"
#include "target/target.h"

namespace torchbpf {

std::string HostName();

class HostEvents {
 public:
  // As Target::ReadHostEvents. `since` is in monotonic time.
  std::vector<HostEvent> Read(Nanos since, const std::vector<GpuUser>& users);

 private:
  void ReadLog();

  UniqueFd log_;
  std::vector<std::pair<Nanos, HostEvent>> lines_;
  InfinibandPorts ports_;
  std::map<std::string, std::vector<HostEvent>> obstacles_;  // By bus id. They do not change.
};

}  // namespace torchbpf

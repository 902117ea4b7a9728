// The ports of InfiniBand, RoCE and EFA adapters: which are down, and whose error counters grow.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

class InfinibandPorts {
 public:
  // Growth counts from the first call since `since`, as a counter tells nothing of when it grew.
  std::vector<HostEvent> Read(Nanos since);

 private:
  std::map<std::string, uint64_t> first_counts_;  // By path.
  Nanos first_read_ = -1;
};

}  // namespace torchbpf

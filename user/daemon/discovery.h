// Finds the processes of the host that have loaded PyTorch or NCCL.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchbpf/records.h"

namespace torchbpf {

class Discovery {
 public:
  // Those that are not watched yet. A process's mappings are read only when it has loaded code, and has then lived
  // to a second scan.
  std::vector<int> Update(const std::vector<scan_record>& records);

 private:
  struct Seen {
    uint64_t code = 0;
    int scans = 0;
    int next_check = 0;
    int checks = 0;
  };
  absl::flat_hash_map<uint32_t, Seen> seen_;
  bool started_ = false;
};

}  // namespace torchbpf

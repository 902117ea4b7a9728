// The files that a process writes its results to.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "target/job_view.h"

namespace torchbpf {

class Outputs {
 public:
  struct Growth {
    std::string path;
    uint64_t bytes = 0;
  };

  // The file, other than a log, that has grown the most since the last call. One that is new has grown from nothing.
  std::optional<Growth> Update(const JobView& job, const ProcessView& process);

 private:
  Nanos listed_at_ = 0;
  std::map<std::pair<uint32_t, uint64_t>, uint64_t> sizes_;  // By device and inode.
};

}  // namespace torchbpf

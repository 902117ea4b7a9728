// Lists a job's descriptors, and who else holds the other ends, from /proc alone.
#pragma once

#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class ProcFiles {
 public:
  // Of the processes that are not watched, only those that we may read are seen.
  absl::StatusOr<std::vector<file_record>> List(const std::map<int, Nanos>& watched);

 private:
  std::vector<file_record> others_;  // The pipes and sockets of those.
  Nanos others_until_ = 0;
};

}  // namespace torchbpf

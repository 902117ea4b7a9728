// Groups the watched processes into jobs, which keep their names for as long as any of their processes lives.
#pragma once

#include <sys/types.h>

#include <map>
#include <set>
#include <string>

#include "torchbpf/snapshot.h"

namespace torchbpf {

struct WatchedJob {
  JobLabels labels;
  std::set<int> pids;
  uid_t uid = 0;
};

class Jobs {
 public:
  void Update(const Look& look);

  const std::map<std::string, WatchedJob>& by_id() const { return jobs_; }
  const WatchedJob* Of(int pid) const;

 private:
  std::map<std::string, WatchedJob> jobs_;
  std::map<int, std::pair<Nanos, std::string>> ids_;  // By pid: its start, and its job.
};

}  // namespace torchbpf

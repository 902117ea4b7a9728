// Groups the watched processes into jobs, which keep their names for as long as any of their processes lives.
//
// Descent and having met in a group tie processes for good. Any other tie has to be found again in each inspection.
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
  int first_pid = 0;  // Its id comes from this one.
};

class Jobs {
 public:
  void Update(const Inspection& inspection);

  const std::map<std::string, WatchedJob>& by_id() const { return jobs_; }
  const WatchedJob* Of(int pid) const;
  std::set<std::string> IdsOf(const std::set<int>& pids) const;

 private:
  struct Member {
    Nanos start_ns = 0;
    uid_t uid = 0;
    int family = 0;  // The same for those that are tied for good.
    std::string job;
  };
  struct UsedId {
    Nanos start_ns = 0;  // Of the process that it comes from.
    Nanos seen_at = 0;
  };

  const Member* Known(const Process& process) const;
  std::string NewId(const Process& first, const std::map<std::string, WatchedJob>& taken);

  std::map<std::string, WatchedJob> jobs_;
  std::map<int, Member> members_;  // By pid.
  std::map<std::string, UsedId> used_ids_;
};

}  // namespace torchbpf

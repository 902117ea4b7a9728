// A hang also clears when its waiters give up, as at a timeout. The job may then save a checkpoint for minutes before
// it fails, and that death is still the hang's.
#pragma once

#include <list>
#include <vector>

#include "monitor/hang.h"

namespace torchbpf {

class UnresolvedHangs {
 public:
  // For a hang that has cleared in `inspection`. It is kept if its timeout has passed, or its culprits have not moved.
  void Add(const Hang& hang, const Inspection& inspection);

  // Forgets those whose jobs have gone back to work. Returns those whose jobs have died.
  std::vector<Hang> Update(const Inspection& inspection, const std::set<int>& live, const ExitStatuses& statuses,
                           bool job_ended);

  std::set<int> ids() const;
  bool empty() const { return kept_.empty(); }
  bool awaits_status() const { return awaits_status_; }

 private:
  struct Kept {
    Hang hang;
    Nanos until = 0;
    int64_t work = 0;
  };

  std::list<Kept> kept_;
  bool awaits_status_ = false;
};

}  // namespace torchbpf

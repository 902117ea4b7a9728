// When a hang is no longer found, the exits of its processes tell whether it was resolved or was killed.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>

#include "torchbpf/finding.h"

namespace torchbpf {

// As InspectionSource::WaitStatusOf.
using ExitStatuses = std::function<std::optional<int>(int pid)>;

class Deaths {
 public:
  enum class Verdict {
    kNone,            // The deaths, if any, do not explain it, or the job has outlived them.
    kAwaitingStatus,  // A process has gone, and its status should come in a moment.
    kDying,           // Part of the job was killed, and the rest may follow.
    kDiedHung,
    kEndedWell,  // The job is over, and nothing that was held up has failed.
  };

  Deaths() = default;
  // `pids` are the finding's live processes. `root` is the oldest process of their job.
  Deaths(const Finding& finding, const std::set<int>& pids, int root);

  // Call it for each inspection that misses the hang. `live` are the processes that have threads in that inspection.
  Verdict Update(Nanos now, const std::set<int>& live, const ExitStatuses& statuses, bool job_ended);

  // From now on, a process whose status is not known has not failed.
  void RequireStatus() { unknown_status_ = 0; }

  bool any() const { return !statuses_.empty(); }

 private:
  std::set<int> pids_;
  std::set<int> held_up_;  // Those whose failure means that the hang was not resolved.
  int root_ = 0;
  bool irreversible_ = false;
  int unknown_status_ = -1;
  std::map<int, std::optional<int>> statuses_;  // Of the dead.
  Nanos last_death_ = 0;
};

}  // namespace torchbpf

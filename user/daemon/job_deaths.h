// Follows how jobs die: the exits of their processes, and the inspections from before the first.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "daemon/jobs.h"
#include "monitor/mode.h"
#include "torchbpf/records.h"

namespace torchbpf {

struct JobDeath {
  WatchedJob job;
  Snapshot before;  // With the exits.
  Nanos since = 0;
  bool fatal = false;     // It is worth an incident.
  bool unwanted = false;  // It began with a process that an inspection had seen, and that the job had not told to end.
};

// As JobLogs::LastError.
using ErrorReader = std::function<std::string(const Exit&)>;

class JobDeaths {
 public:
  // For each inspection. Returns the deaths that are over: the job has ended, or has outlived them.
  std::vector<JobDeath> OnInspection(const Inspection& inspection, const Jobs& jobs);

  // `unix_ms` is its time by the wall clock.
  void OnExit(const Snapshot& history, const exit_record& record, int64_t unix_ms, const ErrorReader& last_error);

  // Null unless the job is dying.
  const JobDeath* Of(const std::string& job) const;
  std::vector<JobDeath> TakeAll();

  Nanos next_inspection() const { return next_inspection_; }

 private:
  struct Member {
    Exit exit;  // Who it is.
    std::string job;
    Nanos seen_at = 0;
  };
  struct KnownJob {
    WatchedJob job;
    Nanos seen_at = 0;
    bool root_ended = false;
    std::optional<JobDeath> death;
  };

  std::map<int, Member> members_;  // By pid. Both are kept a little past their end, as its record may come late.
  std::map<std::string, KnownJob> jobs_;
  Nanos last_inspection_ = 0;
  Nanos next_inspection_ = kNever;
};

}  // namespace torchbpf

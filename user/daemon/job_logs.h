// Where each process writes its errors. That has to be noted while it lives, to be read when it has died.
#pragma once

#include <map>
#include <string>

#include "daemon/jobs.h"
#include "target/proc_text.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class JobLogs {
 public:
  void Update(const Inspection& inspection, const Jobs& jobs);

  // What the log says of that end. Empty unless the process's standard error was a file that its user may read.
  std::string LastError(const Exit& exit) const;

 private:
  struct Log {
    std::string path;
    TaskStatus user;
    std::string mounts;  // The namespace that `path` is in.
    int outer_pid = 0;   // The parent of its job, which is likely to outlive it.
    Nanos seen_at = 0;
  };

  std::map<int, Log> logs_;  // By pid. They are kept a little past the end, as its record may come late.
  Nanos last_inspection_ = 0;
};

}  // namespace torchbpf

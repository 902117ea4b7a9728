// An incident's file name, which says enough to find it and to tell who may read it.
#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

inline constexpr const char* kStandstill = "standstill";
inline constexpr const char* kDied = "died";

// "incident-20261225T090301.841534Z-uid1000-slurm7731-job4120-deadlock.json". They sort by time.
struct IncidentName {
  std::string time;
  uid_t uid = 0;  // Left out for root.
  std::string slurm_job;
  std::string job;
  std::string kind;  // That of a finding, or one of the two above.
  // These two are for a folder that many hosts share.
  std::string host;
  uint32_t restarts = 0;  // How often Slurm had started the job again, under the same number.

  static std::string TimeNow();
  static std::optional<IncidentName> Parse(absl::string_view file);
  std::string File() const;
  // The job's id, less what tells it from another job that began with the same pid.
  std::string Pid() const { return job.substr(0, job.find('.')); }
};

}  // namespace torchbpf

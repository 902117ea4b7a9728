// Which file system a file lies on, told without touching that file system.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"

namespace torchbpf {

struct Mount {
  int id = 0;
  uint64_t device = 0;
  std::string point;
  std::string type;

  // Whether it answers without a server's help.
  bool IsLocal() const;
};

// Takes the text of /proc/PID/mountinfo.
std::vector<Mount> ParseMounts(absl::string_view table);

// These look at the mounts that thread `tid` sees, as they were at most a few seconds ago.
bool IsLocalDevice(int tid, uint64_t device);
bool IsLocalFile(int tid, int handle);
Mount MountOfPath(int tid, absl::string_view absolute);  // By its name alone. Empty if there is none.

}  // namespace torchbpf

// Which file system a file lies on, told without touching that file system.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "target/proc_text.h"

namespace torchbpf {

// These look at the mounts that thread `tid` sees, as they were at most a few seconds ago.
bool IsLocalDevice(int tid, uint64_t device);
bool IsLocalFile(int tid, int handle);

// By its name alone. The mount is empty if there is none.
Mount MountOfPath(int tid, absl::string_view absolute);
bool IsLocalPath(int tid, absl::string_view absolute);

}  // namespace torchbpf

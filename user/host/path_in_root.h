// Finding a file by its path as a process with another root would. No link or ".." leads out of that root.
#pragma once

#include <optional>
#include <string>

#include "base/files.h"

namespace torchbpf {

// Both give an O_PATH descriptor, which is invalid if there is no such file. This one can block on a dead mount.
UniqueFd FindInRoot(const UniqueFd& root, const std::string& absolute);

// Nothing if the kernel's cache is not enough to tell, if we are kept out of a folder, or before Linux 5.12.
std::optional<UniqueFd> FindCachedInRoot(const UniqueFd& root, const std::string& absolute);

}  // namespace torchbpf

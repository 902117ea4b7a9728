// Finding the folder to write into, as root, along a path that other users may have a hand in.
#pragma once

#include <sys/types.h>

#include "base/files.h"

namespace torchbpf {

struct FolderRules {
  uid_t trusted = 0;  // Besides root.
  mode_t create = 0;  // Folders that are missing are made with this mode, unless it is 0.

  // Whether something that `owner` has put in our way may be used. Only root has reason to doubt it.
  bool Trusts(uid_t owner) const { return geteuid() != 0 || owner == 0 || owner == trusted; }
};

// Follows only those symbolic links whose owners are trusted. The result is an O_PATH descriptor.
absl::StatusOr<UniqueFd> OpenFolder(absl::string_view path, const FolderRules& rules = {});

// The same for the folder that holds `path`.
absl::StatusOr<UniqueFd> OpenFolderOf(absl::string_view path, const FolderRules& rules = {});

}  // namespace torchbpf

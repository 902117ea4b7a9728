// The folder in which `gather` keeps a file for each host.
#pragma once

#include <set>
#include <string>

#include "absl/status/statusor.h"

namespace torchbpf {

// Makes `wanted`, or a new one that is named by the time if that is empty. Returns its path.
absl::StatusOr<std::string> MakeGatherFolder(const std::string& wanted);

// The same, for files that are to be posted. It refuses a folder that holds anything, which would be posted too.
absl::StatusOr<std::string> MakeEmptyFolder(const std::string& wanted);

// Moves the snapshots that are there already, and any other file that this one would replace, into a hidden folder,
// which `analyze` passes over. `stems` are the names of this one's files, less their suffixes.
absl::Status SetEarlierFilesAside(const std::string& folder, const std::set<std::string>& stems);

}  // namespace torchbpf

// The folder of incidents.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/files.h"
#include "daemon/incident_name.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Oldest first.
absl::StatusOr<std::vector<IncidentName>> ListIncidents(const std::string& folder);

class IncidentStore {
 public:
  // Makes the folder if need be, and locks it against a second daemon.
  static absl::StatusOr<IncidentStore> Open(const std::string& folder, uint64_t limit);

  // Returns the path. The file appears whole or not at all. Then the oldest are removed until the rest fit the limit.
  // An earlier one of the same time is replaced.
  absl::StatusOr<std::string> Save(const IncidentName& name, absl::string_view data);

  std::vector<IncidentName> List() const {
    return ListIncidents(PathOfFd(folder_.get())).value_or(std::vector<IncidentName>());
  }
  absl::StatusOr<Snapshot> Read(const IncidentName& name) const;

 private:
  IncidentStore(std::string path, UniqueFd folder, uint64_t limit)
      : path_(std::move(path)), folder_(std::move(folder)), limit_(limit) {}
  void Trim(const IncidentName& newest);

  std::string path_;
  UniqueFd folder_;
  uint64_t limit_;
};

}  // namespace torchbpf

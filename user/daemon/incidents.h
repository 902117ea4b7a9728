// The folder of incidents.
#pragma once

#include <cstdint>
#include <list>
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
  // An earlier one of the same time is replaced. One that cannot be written is kept in memory, for SaveKept.
  absl::StatusOr<std::string> Save(const IncidentName& name, std::string data);
  // Returns those that it has now written, with their paths.
  std::vector<std::pair<IncidentName, std::string>> SaveKept();
  bool has_unsaved() const { return !unsaved_.empty(); }
  // Whether the folder was removed, and cannot be made again.
  bool IsLost() { return !Reopen().ok(); }

  // These two include what is kept in memory.
  std::vector<IncidentName> List() const;
  absl::StatusOr<Snapshot> Read(const IncidentName& name) const;

  uint64_t saved() const { return saved_; }  // A replacement does not count.
  uint64_t failures() const { return failures_; }

 private:
  struct Unsaved {
    IncidentName name;
    std::string data;
  };

  IncidentStore(std::string path, UniqueFd folder, uint64_t limit)
      : path_(std::move(path)), folder_(std::move(folder)), limit_(limit) {}
  absl::Status Reopen();
  absl::StatusOr<std::string> Write(const IncidentName& name, absl::string_view data);
  absl::Status WriteFile(const IncidentName& name, absl::string_view data);
  std::vector<IncidentName> OnDisk() const {
    return ListIncidents(PathOfFd(folder_.get())).value_or(std::vector<IncidentName>());
  }
  void Trim(const IncidentName& newest);

  std::string path_;
  UniqueFd folder_;
  uint64_t limit_;
  std::list<Unsaved> unsaved_;  // Oldest first.
  uint64_t saved_ = 0;
  uint64_t failures_ = 0;
};

}  // namespace torchbpf

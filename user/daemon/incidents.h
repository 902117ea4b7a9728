// Where incidents are kept.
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

class IncidentFolder {
 public:
  virtual ~IncidentFolder() = default;

  // Returns the path. The file appears whole or not at all, and replaces an earlier one of the same time. Then the
  // oldest are removed until the rest fit.
  virtual absl::StatusOr<std::string> Write(const IncidentName& name, absl::string_view data) = 0;
  virtual absl::StatusOr<std::string> Read(const IncidentName& name) = 0;
  // Oldest first.
  virtual std::vector<IncidentName> List() const = 0;
  // The size beyond which Write always fails.
  virtual uint64_t largest() const = 0;
};

class IncidentStore {
 public:
  // The folder has to outlive it.
  explicit IncidentStore(IncidentFolder& folder) : folder_(folder) {}

  // As IncidentFolder::Write. One that cannot be written is kept in memory, for SaveKept.
  absl::StatusOr<std::string> Save(const IncidentName& name, std::string data);
  // Returns those that it has now written, with their paths.
  std::vector<std::pair<IncidentName, std::string>> SaveKept();
  bool has_unsaved() const { return !unsaved_.empty(); }
  // Drops it from those that are kept in memory.
  void Forget(const IncidentName& name);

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

  absl::StatusOr<std::string> Write(const IncidentName& name, absl::string_view data);

  IncidentFolder& folder_;
  std::list<Unsaved> unsaved_;  // Oldest first.
  uint64_t saved_ = 0;
  uint64_t failures_ = 0;
};

}  // namespace torchbpf

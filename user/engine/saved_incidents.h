// The incidents of this host, from their folder or, for a user, from the daemon.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/incident_name.h"
#include "torchbpf/snapshot.h"

namespace torchbpf::engine {

class SavedIncidents {
 public:
  // With no `folder`, from the daemon at `socket`, or else from the usual folder.
  static absl::StatusOr<SavedIncidents> Open(const std::string& folder, const std::string& socket);

  // Newest first.
  const std::vector<IncidentName>& names() const { return names_; }
  absl::StatusOr<Snapshot> Read(const IncidentName& name) const;

  // The newest whose job had this process. Only the latest few are searched for one that was not the job's first.
  const IncidentName* OfProcess(int pid) const;

 private:
  std::string folder_;  // Empty if they come from the daemon.
  std::string socket_;
  std::vector<IncidentName> names_;
};

// `error`, or one that points to the incident if the process has ended and left one.
absl::Status WithIncidentOf(int pid, const std::string& socket, const absl::Status& error);

}  // namespace torchbpf::engine

// The daemon's folder of incidents, which no one else writes to.
#pragma once

#include "daemon/incidents.h"

namespace torchbpf {

class OwnFolder : public IncidentFolder {
 public:
  // Makes the folder if need be, and locks it against a second daemon.
  static absl::StatusOr<OwnFolder> Open(const std::string& folder, uint64_t limit);

  absl::StatusOr<std::string> Write(const IncidentName& name, absl::string_view data) override;
  absl::StatusOr<std::string> Read(const IncidentName& name) override;
  std::vector<IncidentName> List() const override {
    return ListIncidents(PathOfFd(folder_.get())).value_or(std::vector<IncidentName>());
  }
  uint64_t largest() const override { return limit_; }

  // Whether the folder was removed, and cannot be made again.
  bool IsLost() { return !Reopen().ok(); }

 private:
  OwnFolder(std::string path, UniqueFd folder, uint64_t limit)
      : path_(std::move(path)), folder_(std::move(folder)), limit_(limit) {}
  absl::Status Reopen();
  absl::Status WriteFile(const IncidentName& name, absl::string_view data);
  void Trim(const IncidentName& newest);

  std::string path_;
  UniqueFd folder_;
  uint64_t limit_;
};

}  // namespace torchbpf

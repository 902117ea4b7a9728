// The folder of incidents.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "base/files.h"

namespace torchbpf {

class IncidentStore {
 public:
  // Makes the folder if need be, and locks it against a second daemon.
  static absl::StatusOr<IncidentStore> Open(const std::string& folder, uint64_t limit);

  // Returns the path. The file appears whole or not at all. Then the oldest are removed until the rest fit the limit.
  absl::StatusOr<std::string> Save(absl::string_view label, absl::string_view data);

 private:
  IncidentStore(std::string path, UniqueFd folder, uint64_t limit)
      : path_(std::move(path)), folder_(std::move(folder)), limit_(limit) {}
  void Trim();

  std::string path_;
  UniqueFd folder_;
  uint64_t limit_;
};

}  // namespace torchbpf

// One rank's dump of PyTorch's Flight Recorder, as a pickle or as JSON.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// A group, as one of its ranks has recorded it. Ranks are global ones, but for the peers of sends and receives.
struct DumpedGroup {
  SharedList<int> ranks;  // Empty if the dump does not say.
  std::string backend;    // Empty if the dump has no entry of it.
  Member member;
  std::optional<int64_t> enqueued;  // PyTorch's own count, which outlives the entries.
  Nanos last_finished_ns = 0;       // When the latest collective that has finished was issued, by the wall clock.
};

struct RankDump {
  struct Unfinished {
    std::string group;
    Operation operation;
  };

  std::string path;
  int rank = 0;
  std::string nccl_version;
  std::map<std::string, DumpedGroup> groups;  // By name.
  std::vector<Unfinished> unfinished;         // Oldest first.
  Stack stack;                                // That issued the first of those, or else the last entry.
  Nanos last_issued_ns = 0;                   // By the wall clock. 0 without entries.
  Nanos timeout_ns = 0;                       // The longest.
};

// A dump does not say whose it is. PyTorch puts the rank at the end of the file's name.
std::optional<int> RankInName(absl::string_view path);

// The error is kNotFound if the file is no dump at all, and otherwise completes "cannot read FILE: ".
absl::StatusOr<RankDump> ParseDump(const std::string& path, absl::string_view bytes);

}  // namespace torchbpf

// What the Flight Recorder tells of a Gloo group: the history from before we attached, and where each call was made.
#pragma once

#include <vector>

#include "runtimes/c10d/local_group.h"
#include "runtimes/c10d/recorded.h"

namespace torchbpf::gloo {

struct RecordedHistory {
  std::vector<Operation> operations;  // Numbered as the group does, up to the last that was issued.
  std::vector<Origin> origins;        // One for each of those.
  int64_t drift = 0;                  // As LocalMember::drift.
};

// `entries` are those of all Gloo groups, oldest first. The recorder numbers calls its own way, so the two are lined up
// at their ends. Empty unless they then fit what the group's member has pending and in `recent`.
RecordedHistory LineUp(const std::vector<Recorded>& entries, const LocalGroup& group);

}  // namespace torchbpf::gloo

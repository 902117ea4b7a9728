// Works out, from the ranks' views of their groups, whom each wait in a group is for. It knows no backend.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// How things stand with one operation of a group.
struct OperationStatus {
  enum class Kind {
    kOwed,     // Its resource names the ranks that it waits for.
    kDiffers,  // The ranks that have issued it did not issue the same.
    kAhead,    // All have issued it, but some have gone on without the rest.
    kAgreed,   // Nothing in the program explains the wait, which leaves the network or the GPU.
    kUnseen,   // The same, as far as we can see, but some ranks we cannot.
  };
  Kind kind = Kind::kOwed;
  std::vector<int> odd_ranks;  // For kDiffers and kAhead: those outside the majority, or all on a tie.
  bool certain = false;        // All ranks were read, and exactly.
  std::string detail;          // For kDiffers, where only counts show it.
  int64_t differs_at = 0;      // For kDiffers, where that is a collective before this one, which has finished.
  std::vector<int> left;       // For kOwed: ranks that live on, but have destroyed or aborted the group.

  bool operator==(const OperationStatus&) const = default;
};

// An inspection in which the waits in groups have their parties, and the members of each group are in order.
struct LinkedInspection {
  explicit LinkedInspection(Inspection captured);

  Inspection inspection;
  // For each resource, the one that has its parties and its status. All who wait in one collective share them.
  std::vector<int> shared;
  std::map<int, OperationStatus> statuses;
};

}  // namespace torchbpf

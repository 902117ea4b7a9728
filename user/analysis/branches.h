// Which test has sent two threads that run the same program apart.
#pragma once

#include <optional>
#include <string>

#include "torchbpf/snapshot.h"

namespace torchbpf {

struct Parting {
  std::string test;      // Such as "if rank == 0:".
  bool certain = false;  // If not, it is the innermost of several that could have.
  // Which of them it has sent to where they are. Neither, and no `test`, if their branches do not show what parted
  // them.
  bool first_is_under = false;
  bool second_is_under = false;
};

// Both must have `branches`. Nothing if they have taken the same.
std::optional<Parting> PartingOf(const Thread& first, const Thread& second);

}  // namespace torchbpf

#pragma once

#include <random>
#include <string>

#include "absl/strings/str_cat.h"

namespace torchbpf {

// Sixteen hexadecimal digits that no other process or host will come up with.
inline std::string RandomName() {
  std::random_device device;
  return absl::StrCat(absl::Hex(device(), absl::kZeroPad8), absl::Hex(device(), absl::kZeroPad8));
}

}  // namespace torchbpf

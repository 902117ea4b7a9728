#pragma once

#include <cstdint>

#include "torchbpf/nanos.h"

namespace torchbpf {

// Whether so many bytes in that time are well above what a log or a heartbeat writes.
inline bool IsFasterThanALog(uint64_t bytes, Nanos elapsed) {
  constexpr double kWorkBytesPerSecond = 100'000;
  return static_cast<double>(bytes) * kSecond >= kWorkBytesPerSecond * static_cast<double>(elapsed);
}

}  // namespace torchbpf

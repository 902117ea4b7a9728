// The unit of all times and durations.
#pragma once

#include <cstdint>

namespace torchbpf {

using Nanos = int64_t;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1000 * kMillisecond;

}  // namespace torchbpf

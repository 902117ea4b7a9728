// libstdc++'s strings and containers in another process. Each reader checks the shape, so it can also test a guess.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/memory.h"

namespace torchbpf {

struct StdString {
  std::string text;
  Address end = 0;  // Of the string object, which is 32 bytes long, or 8 in the ABI before C++11.
};

// Only printable strings that are not empty.
std::optional<StdString> ReadStdString(Memory& memory, Address address);

// The words that the elements take up. Nothing if there are more than `limit`.
std::optional<std::vector<uint64_t>> ReadStdVector(Memory& memory, Address address, size_t limit);
std::optional<std::vector<uint64_t>> ReadStdDeque(Memory& memory, Address address, size_t limit);

}  // namespace torchbpf

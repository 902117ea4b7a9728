// Several texts in one, each after its size, so that they may hold anything.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"

namespace torchbpf {

inline std::string Pack(const std::vector<absl::string_view>& texts) {
  std::string packed;
  for (const absl::string_view text : texts) absl::StrAppend(&packed, text.size(), ":", text);
  return packed;
}

// Takes the first off the front. Nothing unless all of it is there.
inline std::optional<absl::string_view> TakePacked(absl::string_view& packed) {
  const size_t colon = packed.find(':');
  size_t size = 0;
  if (colon == absl::string_view::npos || !absl::SimpleAtoi(packed.substr(0, colon), &size) ||
      size >= packed.size() - colon) {
    return std::nullopt;
  }
  const absl::string_view text = packed.substr(colon + 1, size);
  packed.remove_prefix(colon + 1 + size);
  return text;
}

// Those that are missing are empty.
template <typename... Texts>
void Unpack(absl::string_view packed, Texts&... texts) {
  ((texts = Texts(TakePacked(packed).value_or(""))), ...);
}

}  // namespace torchbpf

#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <tuple>

#include "absl/hash/hash.h"
#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

using Names = std::initializer_list<absl::string_view>;

inline bool IsOneOf(absl::string_view text, Names names) { return std::ranges::find(names, text) != names.end(); }

inline bool StartsWithAny(absl::string_view text, Names prefixes) {
  return std::ranges::any_of(prefixes, [&](absl::string_view prefix) { return absl::StartsWith(text, prefix); });
}

inline bool ContainsAny(absl::string_view text, Names parts) {
  return std::ranges::any_of(parts, [&](absl::string_view part) { return absl::StrContains(text, part); });
}

inline std::string Hex(uint64_t value) { return absl::StrCat("0x", absl::Hex(value)); }

// "1 thread", "2 threads".
inline std::string Count(size_t count, absl::string_view noun) {
  return absl::StrCat(count, " ", noun, count == 1 ? "" : absl::EndsWith(noun, "s") ? "es" : "s");
}

inline std::string Capitalised(std::string text) {
  if (!text.empty()) text[0] = absl::ascii_toupper(text[0]);
  return text;
}

inline std::string Percent(double share) { return absl::StrCat(std::round(100 * share) + 0.0, "%"); }

// "0.25", "8.1", "28".
inline std::string Rounded(double value) {
  const double scale = value < 1 ? 100 : value < 10 ? 10 : 1;
  return absl::StrCat(std::round(value * scale) / scale);
}

// Equal for equal values within one run of the program.
template <typename... Values>
uint64_t Fingerprint(const Values&... values) {
  return absl::Hash<std::tuple<const Values&...>>()(std::tie(values...));
}

}  // namespace torchbpf

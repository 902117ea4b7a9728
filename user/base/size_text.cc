#include "base/size_text.h"

#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "base/text.h"

namespace torchbpf {

absl::StatusOr<uint64_t> ParseSize(absl::string_view text) {
  constexpr double kLeastBare = 1e6;  // No one means so many megabytes.
  constexpr double kLeast = 1 << 10;
  constexpr double kMost = 1ULL << 50;
  const absl::string_view bare = absl::StripPrefix(absl::StripAsciiWhitespace(text), "+");
  const absl::string_view digits = bare.substr(0, bare.find_first_not_of("0123456789."));
  const std::string unit = absl::AsciiStrToLower(absl::StripAsciiWhitespace(bare.substr(digits.size())));
  double size = 0;
  const bool is_number = absl::SimpleAtod(digits, &size);
  if (is_number && unit.empty() && size > 0 && size < kLeastBare) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' could be bytes, megabytes or gigabytes. Write it like ", digits, "MB."));
  }
  bool known = IsOneOf(unit, {"", "b", "byte", "bytes"});
  for (int power = 1; const std::string prefix : {"kilo", "mega", "giga", "tera", "peta"}) {
    const std::string letter = prefix.substr(0, 1);
    if (IsOneOf(unit, {letter, letter + "b", letter + "i", letter + "ib", prefix + "byte", prefix + "bytes"})) {
      size = std::ldexp(size, 10 * power);
      known = true;
    }
    ++power;
  }
  if (!is_number || !known || size < kLeast || size > kMost) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' is not a size between 1KB and 1PB. Write it like 256MB or 1.5G."));
  }
  return static_cast<uint64_t>(size);
}

}  // namespace torchbpf

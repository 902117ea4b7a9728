#include "base/duration_text.h"

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/time.h"
#include "base/text.h"

namespace torchbpf {
namespace {

bool IsInNumber(char c) { return absl::ascii_isdigit(c) || c == '.'; }

// Also takes the spaces after them.
template <typename Test>
absl::string_view TakeWhile(absl::string_view& text, Test test) {
  const absl::string_view taken = text.substr(0, std::ranges::find_if_not(text, test) - text.begin());
  text = absl::StripLeadingAsciiWhitespace(text.substr(taken.size()));
  return taken;
}

std::optional<absl::Duration> Times(absl::string_view number, std::optional<absl::Duration> unit) {
  double value = 0;
  if (!unit || !std::ranges::all_of(number, IsInNumber) || !absl::SimpleAtod(number, &value)) return std::nullopt;
  return value * *unit;
}

std::optional<absl::Duration> UnitNamed(absl::string_view typed) {
  const std::string name = absl::AsciiStrToLower(typed);
  if (name == "ns") return absl::Nanoseconds(1);
  if (name == "us") return absl::Microseconds(1);
  if (IsOneOf(name, {"ms", "msec", "msecs", "millisecond", "milliseconds"})) return absl::Milliseconds(1);
  if (IsOneOf(name, {"s", "sec", "secs", "second", "seconds"})) return absl::Seconds(1);
  // To systemd, M is a month.
  if (typed != "M" && IsOneOf(name, {"m", "min", "mins", "minute", "minutes"})) return absl::Minutes(1);
  if (IsOneOf(name, {"h", "hr", "hrs", "hour", "hours"})) return absl::Hours(1);
  return IsOneOf(name, {"d", "day", "days"}) ? std::optional(absl::Hours(24)) : std::nullopt;
}

std::optional<absl::Duration> ParseWithUnits(absl::string_view text) {
  absl::Duration sum;
  while (!text.empty()) {
    const absl::string_view number = TakeWhile(text, IsInNumber);
    const std::optional<absl::Duration> part = Times(number, UnitNamed(TakeWhile(text, absl::ascii_isalpha)));
    if (!part) return std::nullopt;
    sum += *part;
  }
  return sum;
}

std::optional<absl::Duration> ParseClock(absl::string_view text) {
  const size_t dash = text.find('-');
  const bool has_days = dash != absl::string_view::npos;
  const std::vector<absl::string_view> parts = absl::StrSplit(has_days ? text.substr(dash + 1) : text, ':');
  if (parts.size() != 3) return std::nullopt;
  const auto days = Times(has_days ? text.substr(0, dash) : "0", absl::Hours(24));
  const auto hours = Times(parts[0], absl::Hours(1));
  const auto minutes = Times(parts[1], absl::Minutes(1));
  const auto seconds = Times(parts[2], absl::Seconds(1));
  return days && hours && minutes && seconds ? std::optional(*days + *hours + *minutes + *seconds) : std::nullopt;
}

}  // namespace

absl::StatusOr<Nanos> ParseDuration(absl::string_view text) {
  const absl::string_view bare = absl::StripPrefix(absl::StripAsciiWhitespace(text), "+");
  if (std::ranges::count(bare, ':') == 1) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' could be hours or minutes. Write it like 2m or 00:02:00."));
  }
  std::optional<absl::Duration> duration = Times(bare, absl::Seconds(1));
  if (!duration) duration = absl::StrContains(bare, ':') ? ParseClock(bare) : ParseWithUnits(bare);
  if (!duration || *duration < absl::Milliseconds(1) || *duration > absl::Hours(24 * 365)) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' is not a duration between 1ms and a year. Write it like 500ms, 10s or 1m30s."));
  }
  return absl::ToInt64Nanoseconds(*duration + absl::Nanoseconds(0.5));
}

}  // namespace torchbpf

#include "base/host_list.h"

#include <algorithm>
#include <optional>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxHosts = 1 << 16;
constexpr size_t kMaxHostNameSize = 240;  // It names a file too.
constexpr size_t kMaxDigits = 9;

std::optional<uint32_t> NumberIn(absl::string_view text) {
  uint32_t number = 0;
  const bool digits = text.size() <= kMaxDigits && std::ranges::all_of(text, absl::ascii_isdigit);
  return digits && absl::SimpleAtoi(text, &number) ? std::optional(number) : std::nullopt;
}

// "01-03,7" gives 01, 02, 03 and 7. Empty if it is no such list, or too long.
std::vector<std::string> ExpandRanges(absl::string_view ranges) {
  std::vector<std::string> numbers;
  for (const absl::string_view range : absl::StrSplit(ranges, ',')) {
    const std::vector<absl::string_view> ends = absl::StrSplit(range, absl::MaxSplits('-', 1));
    const std::optional<uint32_t> first = NumberIn(ends.front());
    const std::optional<uint32_t> last = NumberIn(ends.back());
    if (!first || !last || *last < *first || numbers.size() + (*last - *first) >= kMaxHosts) return {};
    for (uint32_t number = *first; number <= *last; ++number) {
      numbers.push_back(absl::StrFormat("%0*d", static_cast<int>(ends[0].size()), number));
    }
  }
  return numbers;
}

// Takes one name, with its ranges, off the front of `list`. Empty if it is malformed.
std::vector<std::string> TakeNames(absl::string_view& list) {
  std::vector<std::string> names = {""};
  while (!list.empty() && list[0] != ',' && !absl::ascii_isspace(list[0])) {
    const size_t end = list[0] == '[' ? list.find(']') : std::min(list.find_first_of("[, \t\r\n", 1), list.size()) - 1;
    if (end == absl::string_view::npos) return {};
    const std::vector<std::string> parts =
        list[0] == '[' ? ExpandRanges(list.substr(1, end - 1)) : std::vector{std::string(list.substr(0, end + 1))};
    list.remove_prefix(end + 1);
    if (parts.empty() || names.size() * parts.size() > kMaxHosts) return {};
    if (names[0].size() + parts[0].size() > kMaxHostNameSize) return {};
    for (const std::string& name : std::exchange(names, {})) {
      for (const std::string& part : parts) names.push_back(name + part);
    }
  }
  return names;
}

}  // namespace

std::string AddressOf(absl::string_view end) {
  return std::string(absl::StripSuffix(absl::StripPrefix(end.substr(0, end.rfind(':')), "["), "]"));
}

bool IsHostName(absl::string_view name) {
  const auto allowed = [](char letter) { return absl::ascii_isalnum(letter) || absl::StrContains("._-:@/", letter); };
  return !name.empty() && name.size() <= kMaxHostNameSize && name[0] != '-' && name[0] != '.' &&
         std::ranges::all_of(name, allowed);
}

absl::StatusOr<std::vector<std::string>> ExpandHostList(absl::string_view list) {
  const absl::Status refusal = absl::InvalidArgumentError(absl::StrCat(
      "'", list.substr(0, 200), "' is not a list of at most ", kMaxHosts, " hosts. Write it like login,gpu[01-04,07]"));
  std::vector<std::string> hosts;
  absl::flat_hash_set<std::string> seen;
  for (size_t count = 0; !list.empty();) {
    if (list[0] == ',' || absl::ascii_isspace(list[0])) {
      list.remove_prefix(1);
      continue;
    }
    const std::vector<std::string> names = TakeNames(list);
    if (names.empty() || (count += names.size()) > kMaxHosts || !std::ranges::all_of(names, IsHostName)) return refusal;
    std::ranges::copy_if(names, std::back_inserter(hosts), [&](const auto& name) { return seen.insert(name).second; });
  }
  if (hosts.empty()) return refusal;
  return hosts;
}

}  // namespace torchbpf

// Enums that grow from release to release. Each has one table, with a row for each value: its released name, which
// never changes, and whatever else follows from the value alone.
#pragma once

#include <algorithm>
#include <compare>
#include <cstring>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

#include "torchbpf/shared_string.h"

namespace torchbpf {

// Every table ends with `static_assert(IsInEnumOrder(table))`, and is made known by `const auto& TableOf(Enum)`.
template <typename Table>
constexpr bool IsInEnumOrder(const Table& table) {
  for (size_t index = 0; index < table.size(); ++index) {
    if (static_cast<size_t>(table[index].value) != index) return false;
  }
  return true;
}

template <typename Enum>
constexpr const auto& RowOf(Enum value) {
  return TableOf(value).at(static_cast<size_t>(value));
}

// A value of such an enum, or a name that this release does not know, as in a snapshot from a newer one. That is
// shown, compared and saved like the others, and has the row's defaults.
template <typename Enum>
class OpenEnum {
 public:
  using Row = std::remove_cvref_t<decltype(RowOf(Enum{}))>;

  OpenEnum() = default;
  OpenEnum(Enum value) : known_(value) {}

  static OpenEnum FromName(std::string_view name) {
    for (const Row& row : TableOf(Enum{})) {
      if (name == row.name) return row.value;
    }
    OpenEnum other;
    other.unknown_name_ = std::string(name);
    return other;
  }

  bool empty() const { return !known_ && unknown_name_.empty(); }
  bool IsKnown() const { return known_.has_value(); }
  const char* name() const { return known_ ? RowOf(*known_).name : unknown_name_.str().c_str(); }
  const Row& row() const {
    static constexpr Row kDefaults{};
    return known_ ? RowOf(*known_) : kDefaults;
  }

  bool IsOneOf(std::initializer_list<Enum> values) const { return std::ranges::count(values, known_) > 0; }
  bool operator==(Enum value) const { return known_ == value; }
  bool operator==(const OpenEnum&) const = default;
  // By name, so that what is sorted does not depend on which names a release knows.
  std::strong_ordering operator<=>(const OpenEnum& other) const { return std::strcmp(name(), other.name()) <=> 0; }

 private:
  std::optional<Enum> known_;
  SharedString unknown_name_;
};

template <typename T>
inline constexpr bool kIsOpenEnum = false;
template <typename Enum>
inline constexpr bool kIsOpenEnum<OpenEnum<Enum>> = true;

}  // namespace torchbpf

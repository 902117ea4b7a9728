// What redaction does with each field that holds text. Any other field is kept, unless it is listed here.
#pragma once

#include <any>
#include <vector>

#include "absl/strings/string_view.h"

namespace torchbpf {

inline constexpr absl::string_view kDropped = "dropped";
// It is dropped too, and then redact.cc sets it from the fields around it.
inline constexpr absl::string_view kRebuilt = "rebuilt";

struct Treatment {
  std::any member;         // A pointer to one.
  absl::string_view form;  // One of those two, or a form of phrases.toml.
};

const std::vector<Treatment>& Treatments();

// Empty if it has none.
template <typename Member>
absl::string_view TreatmentOf(Member member) {
  static const auto kOfType = [] {
    std::vector<std::pair<Member, absl::string_view>> rows;
    for (const Treatment& row : Treatments()) {
      if (const Member* own = std::any_cast<Member>(&row.member)) rows.emplace_back(*own, row.form);
    }
    return rows;
  }();
  for (const auto& [own, form] : kOfType) {
    if (own == member) return form;
  }
  return "";
}

}  // namespace torchbpf

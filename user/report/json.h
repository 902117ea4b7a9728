#pragma once

#include <optional>
#include <span>
#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

// The same report in the formats for people.
struct Renderings {
  std::string text;
  std::string html;
};

// One line. docs/formats.md describes it. Idle and active threads are listed only with `all_threads`.
// Without `finding_ids`, the findings are numbered from 1.
std::string RenderJson(const Report& report, bool all_threads, std::span<const int> finding_ids = {},
                       const std::optional<Renderings>& renderings = std::nullopt);

}  // namespace torchbpf

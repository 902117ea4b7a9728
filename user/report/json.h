#pragma once

#include <span>
#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

// One line. docs/formats.md describes it. Idle and active threads are listed only with `all_threads`.
// Without `finding_ids`, the findings are numbered from 1.
std::string RenderJson(const Report& report, bool all_threads, std::span<const int> finding_ids = {});

}  // namespace torchbpf

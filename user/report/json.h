#pragma once

#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

// One line. docs/formats.md describes it. Idle and active threads are listed only with `all_threads`.
std::string RenderJson(const Report& report, bool all_threads);

}  // namespace torchbpf

#pragma once

#include <optional>

#include "target/job_view.h"

namespace torchbpf {

// How many backward passes the process has begun. Nothing if it has no PyTorch, or a stripped one.
std::optional<int64_t> BackwardPassesOf(const ProcessView& process);

}  // namespace torchbpf

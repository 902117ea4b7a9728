#pragma once

#include <memory>

#include "recording.h"

namespace torchbpf::replay {

// Answers from `recording`. What that lacks is asked of `source` and added, if there is a source. A question has one
// answer in each inspection, so the inspection that records sees exactly what a replay will.
std::unique_ptr<Target> MakeRecordedTarget(Recording& recording, Target* source);

}  // namespace torchbpf::replay

#pragma once

#include <string>
#include <vector>

#include "recording.h"

namespace torchbpf::replay {

// The paths of those in tests/data/recordings, sorted.
std::vector<std::string> KeptRecordings();

// Changes what a hostile process controls: words of its memory, its registers, and the files that it maps or names.
// Each four bytes of `edits` make one change. A word of memory is changed in both inspections, so that it can be
// believed.
void Mutate(absl::string_view edits, Recording& recording);

}  // namespace torchbpf::replay

#pragma once

#include "target/job_view.h"

namespace torchbpf {

// Adds a gap if a program or library on one of the process's stacks cannot be read, and says whether it has. Without
// that file no runtime in it is recognised, so its threads would pass for idle.
bool NoteUnreadableFiles(const JobView& job, const ProcessView& process);

}  // namespace torchbpf

// Keeps a JobView's processes and threads up to date with what its Target lists.
#pragma once

#include <functional>
#include <vector>

#include "target/job_view.h"

namespace torchbpf {

// `elapsed` is the time since the last call. A process that `admit` refuses is listed, but not readable.
void UpdateProcesses(const std::vector<ThreadFacts>& threads, Nanos elapsed,
                     const std::function<bool(const ProcessView&)>& admit, BinaryCache& binaries, JobView& job);

// Adds a gap for each process on whose behalf a read has timed out.
void NoteTimeouts(const JobView& job);

}  // namespace torchbpf

// Keeps a Scene's processes and threads up to date with what the task iterator lists.
#pragma once

#include <vector>

#include "runtimes/scene.h"

namespace torchbpf {

// `elapsed` is the time since the last call.
void UpdateCensus(const std::vector<thread_record>& records, Nanos elapsed, BinaryCache& binaries, Scene& scene);

// Adds a gap for each process on whose behalf a read has timed out.
void NoteTimeouts(Scene& scene);

}  // namespace torchbpf

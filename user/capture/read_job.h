#pragma once

#include "runtimes/readings.h"

namespace torchbpf {

// Unwinds the job's threads and runs the shared readers. Its processes must be up to date.
Readings ReadJob(JobView& job);

}  // namespace torchbpf

// flock and fcntl locks, and loops that poll for a lock file.
#pragma once

#include <optional>

#include "runtimes/runtime.h"

namespace torchbpf {

std::optional<SeenWait> FileLockWait(const JobView& job, const ThreadView& thread);
std::optional<SeenWait> FilePoll(const JobView& job, const ThreadView& thread);

}  // namespace torchbpf

// flock and fcntl locks, and loops that poll for a lock file.
#pragma once

#include <optional>

#include "runtimes/runtime.h"

namespace torchbpf {

std::optional<SeenWait> FileLockWait(Scene& scene, const ThreadView& thread);
std::optional<SeenWait> LockFilePoll(Scene& scene, const ThreadView& thread);

}  // namespace torchbpf

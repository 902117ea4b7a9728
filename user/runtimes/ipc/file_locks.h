// flock and fcntl locks, and loops that poll for a lock file.
#pragma once

#include <optional>

#include "runtimes/ipc/descriptors.h"
#include "runtimes/runtime.h"

namespace torchbpf {

std::optional<SeenWait> FileLockWait(Scene& scene, const ThreadView& thread, Descriptors& descriptors);
std::optional<SeenWait> LockFilePoll(Scene& scene, const ThreadView& thread, Descriptors& descriptors);

}  // namespace torchbpf

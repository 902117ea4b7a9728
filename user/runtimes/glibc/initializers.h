// pthread_once, std::call_once and the guards of function statics. None records who is initialising.
#pragma once

#include <optional>

#include "runtimes/futex.h"

namespace torchbpf {

// `may_be_once` says that the futex call was made by the C library itself, and not for a condition variable.
std::optional<Resource> InitializerAwaited(const ThreadView& thread, const FutexCall& call, bool may_be_once);

}  // namespace torchbpf

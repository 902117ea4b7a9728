#pragma once

#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Turns the waits of threads that match a pattern into idle ones that lead to no one. To `patterns` it adds those that
// each process was captured with. Such a thread can still be the culprit of another's wait.
void IgnoreWaits(const std::vector<std::string>& patterns, Inspection& inspection);

}  // namespace torchbpf

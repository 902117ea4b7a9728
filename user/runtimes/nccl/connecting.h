// What a thread that is making a communicator waits for.
#pragma once

#include <list>
#include <vector>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/nccl/members.h"

namespace torchbpf::nccl {

// Adds the group that it joins to `groups`. Where the communicator is only for a first send or receive, it adds that
// transfer to `queue` instead. `half_made` are the communicators that not all ranks have joined yet, which stand for
// that group unless it is one of PyTorch's. `python` may be null.
void AddConnecting(const ThreadView& thread, const GpuCall& call, python::Interpreter* python,
                   std::vector<LocalGroup> half_made, std::list<LocalGroup>& groups, std::vector<Ordered>& queue);

}  // namespace torchbpf::nccl

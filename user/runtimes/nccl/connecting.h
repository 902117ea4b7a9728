// What a thread that is making a communicator waits for.
#pragma once

#include <list>
#include <vector>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/nccl/members.h"

namespace torchbpf::nccl {

// Adds the group that it joins to `groups`. Where the communicator is only for a first send or receive, it adds that
// transfer to `queue` instead. `python` may be null.
void AddConnecting(const ThreadView& thread, const GpuCall& call, python::Interpreter* python,
                   std::list<LocalGroup>& groups, std::vector<Ordered>& queue);

void MarkJoining(int tid, const std::string& awaited, LocalGroup& group);

}  // namespace torchbpf::nccl

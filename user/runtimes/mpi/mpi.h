// Open MPI and MPICH, from stacks alone. A job's ranks are put as one group, whose members are in a call or not.
#pragma once

#include "runtimes/c10d/local_group.h"
#include "runtimes/runtime.h"

namespace torchbpf {

void ReadMpi(const JobView& job, LocalGroups& groups);

Runtime MpiRuntime();

}  // namespace torchbpf

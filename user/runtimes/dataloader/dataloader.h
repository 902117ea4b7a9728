// A DataLoader, and the worker that owes it the next batch.
#pragma once

#include "runtimes/cpython/interpreter.h"
#include "runtimes/process_roles.h"
#include "runtimes/runtime.h"

namespace torchbpf {

ProcessRoles ReadLoaderWorkers(const JobView& job, const python::Interpreters& pythons);

Runtime DataLoaderRuntime();

}  // namespace torchbpf

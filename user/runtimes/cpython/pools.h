// Which workers have the tasks of concurrent.futures, loky and multiprocessing.Pool.
#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "runtimes/cpython/interpreter.h"
#include "runtimes/runtime.h"

namespace torchbpf::python {

struct Worker {
  Party party;
  uint64_t item = 0;  // Tells one piece of work from the next; 0 while idle.
};

struct ExecutorWorkers {
  std::vector<Worker> running;  // Those that run an awaited future.
  std::vector<Worker> pool;     // All of an executor that has one pending.
};

using IsAwaited = std::function<bool(Address future)>;
ExecutorWorkers FindExecutorWorkers(const Readings& readings, Interpreter& python, const IsAwaited& is_awaited);

// For a thread that sleeps in the result of a multiprocessing.Pool.
std::optional<SeenWait> PoolResultWait(const Readings& readings, Interpreter& python, const PyThread& thread);

// For a thread that keeps asking whether results are ready, or that hands out those of a process pool.
std::optional<SeenWait> PoolWorkWait(const Readings& readings, Interpreter& python, const PyThread& thread);

}  // namespace torchbpf::python

// What a thread's stack says about its part in the autograd engine. It takes only exported symbols and run-time type
// information, and no offsets, so it holds for stripped libraries and for versions that we have not seen.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/job_view.h"

namespace torchbpf {

inline constexpr absl::string_view kEngineLibrary = "libtorch_cpu";

enum class EngineRole { kIdleWorker, kWaitingCaller, kInNode, kInCallback, kPassing };

struct EngineStack {
  EngineRole role = EngineRole::kPassing;
  bool is_worker = false;  // One of the engine's own threads.
  std::string node;        // Such as "MulBackward0".
  // Graph tasks, by their shared pointers' control blocks.
  std::vector<Address> awaited_tasks;
  std::vector<Address> running_tasks;
  uint64_t step = 0;  // Changes with the node, and from one backward pass to the next.
};

struct Engine {
  std::map<int, EngineStack> threads;  // Those that are inside the engine.
};
using Engines = PerProcess<Engine>;

Engines ReadEngines(const JobView& job);

}  // namespace torchbpf

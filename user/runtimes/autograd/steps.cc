#include "runtimes/autograd/steps.h"

#include "runtimes/autograd/engine_stack.h"

namespace torchbpf {

// The engine numbers its graph tasks from this counter.
std::optional<int64_t> BackwardPassesOf(const ProcessView& process) {
  constexpr uint64_t kMostPasses = uint64_t{1} << 50;
  const Module* library = process.readable() ? process.space->ModuleNamed(kEngineLibrary) : nullptr;
  const std::optional<Address> counter =
      library != nullptr ? library->Find("_ZN5torch8autograd12_GLOBAL__N_113graph_task_idE") : std::nullopt;
  const std::optional<uint64_t> count = counter ? process.memory->Read<uint64_t>(*counter) : std::nullopt;
  return count && *count < kMostPasses ? std::optional<int64_t>(*count) : std::nullopt;
}

}  // namespace torchbpf

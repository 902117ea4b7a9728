#include "runtimes/autograd/steps.h"

#include "runtimes/autograd/engine_stack.h"

namespace torchbpf {

namespace {

struct KnownCounter {
  int space_version = -1;
  std::optional<Address> address;
};

}  // namespace

// The engine numbers its graph tasks from this counter.
std::optional<int64_t> BackwardPassesOf(const ProcessView& process) {
  constexpr uint64_t kMostPasses = uint64_t{1} << 50;
  if (!process.readable()) return std::nullopt;
  auto& [version, counter] = process.State<KnownCounter>();
  if (std::exchange(version, process.space_version) != process.space_version) {
    const Module* library = process.space->ModuleNamed(kEngineLibrary);
    counter =
        library != nullptr ? library->FindVariable("_ZN5torch8autograd12_GLOBAL__N_113graph_task_idE") : std::nullopt;
  }
  const std::optional<uint64_t> count = counter ? process.memory->Read<uint64_t>(*counter) : std::nullopt;
  return count && *count < kMostPasses ? std::optional<int64_t>(*count) : std::nullopt;
}

}  // namespace torchbpf

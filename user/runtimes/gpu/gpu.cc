#include "runtimes/gpu/gpu.h"

#include <algorithm>

#include "base/text.h"

namespace torchbpf {
namespace {

bool InGpuLibrary(const NativeFrame& frame) {
  return StartsWithAny(frame.library(), {"libcuda.so", "libnccl", "libamdhip64"}) ||
         (absl::StartsWith(frame.library(), "libtorch_cuda") && absl::StartsWith(frame.function(), "c10d::"));
}

class Gpu : public Runtime {
 public:
  // The driver and NCCL each keep threads of their own for as long as they are in use.
  void Prepare(Scene& scene, ProcessView& process) override {
    const auto in_gpu_library = [](const auto& thread) {
      return std::ranges::any_of(thread.second.native.frames, InGpuLibrary);
    };
    if (std::ranges::none_of(process.threads, in_gpu_library)) return;
    scene.gaps.insert(
        {"gpu_waits_unread", "the job uses a GPU, and waits for the device or for NCCL are not followed", 0, true});
  }

  std::optional<SeenWait> WaitOf(Scene& /*scene*/, ThreadView& /*thread*/) override { return std::nullopt; }
};

}  // namespace

std::unique_ptr<Runtime> MakeGpu() { return std::make_unique<Gpu>(); }

}  // namespace torchbpf

// The stacks are innermost first. Each follows the backtrace in the report that is named, shortened.
#include <gmock/gmock.h>

#include <vector>

#include "runtimes/cuda/host_calls.h"

namespace torchbpf {
namespace {

using enum GpuCallKind;
using Frames = std::vector<NamedFrame>;

constexpr NamedFrame kLibc{"libc.so.6", ""};
constexpr NamedFrame kDriver{"libcuda.so.1", ""};
constexpr NamedFrame kPython{"python3.11", ""};
constexpr NamedFrame kMain{"app", "main"};

NamedFrame Driver(absl::string_view function) { return {kDriver.library, function}; }
NamedFrame Cudart(absl::string_view function = "") { return {"libcudart.so.11.0", function}; }
NamedFrame Nccl(absl::string_view function = "") { return {"libnccl.so.2", function}; }
NamedFrame Torch(absl::string_view function) { return {"libtorch_cuda.so", function}; }

auto Is(GpuCallKind kind, const std::string& name, size_t caller, bool loads = false) {
  return testing::Optional(testing::FieldsAre(kind, name, loads, caller));
}

TEST(GpuCall, IsNamedByTheRuntimeAsTheDriverHasNoSymbols) {
  // NVIDIA/nccl#901
  EXPECT_THAT(FindGpuCall(Frames{kDriver, kDriver, Cudart(), Cudart("cudaStreamSynchronize"), kMain}),
              Is(kWaiting, "cudaStreamSynchronize", 4));
  // NVIDIA/nccl#1108, where the driver waits for a lock of its own.
  EXPECT_THAT(FindGpuCall(Frames{kLibc, kDriver, kDriver, kMain}), Is(kWaiting, "", 3));
}

TEST(GpuCall, MayBeALoopThatIsInlinedIntoAProcessGroup) {
  // PyTorch 2.11 on the stand-in, with a non-blocking communicator.
  const char* send = "c10d::ProcessGroupNCCL::send";
  EXPECT_THAT(FindGpuCall(Frames{{kLibc.library, "sched_yield"}, Torch(send), kPython}), Is(kEntering, send, 2));
  EXPECT_EQ(FindGpuCall(Frames{{kLibc.library, "malloc"}, Torch(send), kPython}), std::nullopt);
  const NamedFrame asks = Torch("c10d::NCCLComm::getAsyncError");
  EXPECT_THAT(FindGpuCall(Frames{asks, Torch(send), kPython}), Is(kEntering, send, 2));
  EXPECT_EQ(FindGpuCall(Frames{asks, Torch("c10d::NCCLComm::checkForNcclError"), kPython}), std::nullopt);
}

TEST(GpuCall, IsTheOutermostThatTheProgramMade) {
  // pytorch/pytorch#94864
  const char* wait = "c10d::ProcessGroupNCCL::WorkNCCL::wait";
  EXPECT_THAT(FindGpuCall(Frames{kLibc, kDriver, Cudart(), Cudart("cudaDeviceSynchronize"),
                                 Torch("c10d::ProcessGroupNCCL::WorkNCCL::synchronizeInternal"), Torch(wait), kPython}),
              Is(kWaiting, wait, 6));
  // NVIDIA/nccl#750, with NCCL linked into PyTorch.
  EXPECT_THAT(
      FindGpuCall(Frames{kDriver, Cudart("cudaLaunchKernel"), Torch("ncclLaunchKernel"), Torch("ncclGroupEndInternal"),
                         Torch("ncclGroupEnd"), Torch("torch::cuda::nccl::AutoNcclGroup::~AutoNcclGroup"), kPython}),
      Is(kEntering, "ncclGroupEnd", 5));
  // NVIDIA/nccl#176
  EXPECT_THAT(
      FindGpuCall(Frames{kLibc, Nccl("ncclCpuBarrierWait"), Nccl("ncclEnqueueCheck"), Nccl("ncclAllReduce"), kMain}),
      Is(kEntering, "ncclAllReduce", 4));
}

TEST(GpuCall, ConnectsInAStrippedNccl) {
  // NVIDIA/nccl#1774
  EXPECT_THAT(FindGpuCall(Frames{kLibc, Nccl(), Nccl(), Nccl("pncclCommInitRankConfig"),
                                 Torch("c10d::NCCLComm::create"), Torch("c10d::ProcessGroupNCCL::initNCCLComm"),
                                 Torch("c10d::ProcessGroupNCCL::recv"), kPython}),
              Is(kConnecting, "ncclCommInitRankConfig", 4));
}

TEST(GpuCall, ConnectsAtTheEndOfAGroupThatMakesACommunicator) {
  EXPECT_THAT(FindGpuCall(Frames{kLibc, Nccl("ncclGroupEnd"), Torch("c10d::ProcessGroupNCCL::getNCCLComm"), kPython}),
              Is(kConnecting, "c10d::ProcessGroupNCCL::getNCCLComm", 3));
}

TEST(GpuCall, ClosesWhateverItWaitsInside) {
  // NVIDIA/nccl#829
  EXPECT_THAT(FindGpuCall(Frames{kDriver, Cudart("cudaStreamSynchronize"), Nccl("ncclStrongStreamSynchronize"),
                                 Nccl("commDestroySync"), Nccl("commReclaim"), Nccl("ncclCommAbort"), kMain}),
              Is(kClosing, "ncclCommAbort", 6));
  // deepseek-ai/DeepEP#330
  EXPECT_THAT(FindGpuCall(Frames{kLibc, Nccl("commReclaim"), Nccl("ncclCommAbort"),
                                 Torch("c10d::NCCLComm::ncclCommAbort"), kPython}),
              Is(kClosing, "ncclCommAbort", 3));
}

TEST(GpuCall, IsNoneOnTheLibrariesOwnThreads) {
  EXPECT_FALSE(FindGpuCall(Frames{kLibc, kDriver, kDriver, kDriver, kLibc, kLibc}));  // NVIDIA/TensorRT-LLM#2560
  EXPECT_FALSE(FindGpuCall(Frames{kLibc, Nccl("ncclProxyService"), kLibc, kLibc}));   // NVIDIA/nccl#901
  // NVIDIA/nccl#1013
  EXPECT_FALSE(FindGpuCall(Frames{kLibc, Nccl("ncclProxyGetPostedOps"), Nccl("ncclProxyProgress"), kLibc, kLibc}));
}

TEST(GpuCall, LoadsAKernelUnlessItCompilesOne) {
  // As meta-pytorch/torchcomms#2334 describes it.
  Frames stack{kDriver, Driver("cuLibraryLoadData"), Cudart(), Cudart("cudaLaunchKernel"), kPython};
  EXPECT_THAT(FindGpuCall(stack), Is(kWaiting, "cudaLaunchKernel", 4, /*loads=*/true));
  stack.insert(stack.begin(), {"libnvidia-gpucomp.so.595.45.04", ""});
  EXPECT_FALSE(FindGpuCall(stack));
}

// The stacks from here on follow the sources, and no report.
TEST(GpuCall, IsNoneWhileALibraryRegistersItsKernels) {
  EXPECT_FALSE(FindGpuCall(Frames{Cudart(), Cudart("__cudaRegisterFunction"), Torch(""), kPython}));
}

TEST(GpuCall, StartsTheDriverWhicheverCallComesFirst) {
  EXPECT_THAT(FindGpuCall(Frames{kLibc, kDriver, Driver("cuInit"), Cudart(), Cudart("cudaMalloc"), kMain}),
              Is(kStarting, "cudaMalloc", 5));
}

TEST(GpuCall, IsTheSameInRocm) {
  const NamedFrame hsa{"libhsa-runtime64.so.1", ""};
  const auto hip = [](absl::string_view function) { return NamedFrame{"libamdhip64.so.6", function}; };
  const auto rccl = [](absl::string_view function) { return NamedFrame{"librccl.so.1", function}; };
  EXPECT_THAT(FindGpuCall(Frames{kLibc, hsa, hip(""), hip("hipMemcpyWithStream"), kPython}),
              Is(kWaiting, "hipMemcpyWithStream", 4));
  EXPECT_THAT(FindGpuCall(Frames{hsa, hip("hip::hipStreamSynchronize"), kPython}),
              Is(kWaiting, "hip::hipStreamSynchronize", 2));
  EXPECT_THAT(FindGpuCall(Frames{kLibc, rccl(""), rccl("ncclCommInitRank_impl"), kPython}),
              Is(kConnecting, "ncclCommInitRank_impl", 3));
  EXPECT_FALSE(FindGpuCall(Frames{kLibc, hsa, hsa, kLibc, kLibc}));
  EXPECT_FALSE(FindGpuCall(Frames{{"libamd_comgr.so.2", ""}, hip("hipLaunchKernel"), kPython}));
}

TEST(GpuCall, IsAnyFunctionOfNcclThatTheProgramCalls) {
  EXPECT_THAT(FindGpuCall(Frames{kLibc, Nccl("ncclGroupEndInternal"), Nccl("pncclCommWindowRegister"), kPython}),
              Is(kMeeting, "ncclCommWindowRegister", 3));
  EXPECT_FALSE(FindGpuCall(Frames{Nccl("ncclCommGetAsyncError"), kPython}));
}

}  // namespace
}  // namespace torchbpf

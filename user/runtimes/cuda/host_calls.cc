#include "runtimes/cuda/host_calls.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/futex.h"

namespace torchbpf {
namespace {

using Kind = GpuCall::Kind;

constexpr size_t kMaxDepth = 96;

// The function's name without CUDA's prefixes, or empty.
absl::string_view CudaName(absl::string_view function) {
  for (const char* prefix : {"__cuda", "cuda", "cu"}) {
    if (absl::ConsumePrefix(&function, prefix)) {
      return !function.empty() && absl::ascii_isupper(function[0]) ? function : "";
    }
  }
  return "";
}

bool CanBlock(absl::string_view cuda_name) {
  return StartsWithAny(
      cuda_name, {"StreamSynchronize", "EventSynchronize", "DeviceSynchronize", "CtxSynchronize", "Memcpy", "Memset",
                  "Free", "MemFree", "Malloc", "MemAlloc", "HostAlloc", "Launch", "GraphLaunch", "EventRecord",
                  "EventQuery", "EventDestroy", "StreamWaitEvent", "StreamQuery"});
}

// NCCL and the CUDA runtime may be linked into anything, so their public names count wherever they are.
std::optional<Kind> NcclKind(absl::string_view function) {
  absl::ConsumePrefix(&function, "p");
  if (!absl::ConsumePrefix(&function, "nccl")) return std::nullopt;
  if (StartsWithAny(function, {"CommInitRank", "CommSplit"})) return Kind::kConnecting;
  if (StartsWithAny(function, {"CommDestroy", "CommAbort", "CommFinalize", "CommShrink", "CommInitAll"})) {
    return Kind::kWaiting;
  }
  const bool launches = IsOneOf(absl::StripSuffix(function, "Config"),
                                {"GroupEnd", "GroupEndInternal", "EnqueueCheck", "AllReduce", "Reduce", "ReduceScatter",
                                 "AllGather", "Broadcast", "Bcast", "Send", "Recv", "AlltoAll", "Gather", "Scatter"});
  return launches ? std::optional(Kind::kEntering) : std::nullopt;
}

// PyTorch's own loops around those, which poll and sleep.
std::optional<Kind> TorchKind(absl::string_view function) {
  if (!absl::StartsWith(function, "c10d::") || !absl::StrContains(function, "NCCL")) return std::nullopt;
  const absl::string_view method = function.substr(function.rfind(':') + 1);
  if (IsOneOf(method, {"broadcastUniqueNCCLID", "allgatherUniqueNCCLIDs", "exchangeUniqueId", "exchangeUniqueIds",
                       "createNcclComm"})) {
    return Kind::kConnecting;
  }
  const bool waits = absl::StrContains(function, "WorkNCCL::") && StartsWithAny(method, {"wait", "synchronize"});
  return waits ? std::optional(Kind::kWaiting) : std::nullopt;
}

bool InDriver(const NativeFrame& frame) { return StartsWithAny(frame.library(), {"libcuda.so", "libcudart"}); }

}  // namespace

std::optional<GpuCall> GpuCallOf(const ThreadView& thread) {
  const std::vector<NativeFrame>& frames = thread.native.frames;
  std::optional<GpuCall> call;
  size_t outermost = 0;
  for (size_t i = 0; i < std::min(frames.size(), kMaxDepth); ++i) {
    const NativeFrame& frame = frames[i];
    if (frame.in_libc()) continue;
    if (StartsWithAny(frame.library(), {"python", "libpython"})) break;
    // Compiling a kernel can take minutes, and is work.
    if (StartsWithAny(frame.library(), {"libnvidia-ptxjit", "libnvidia-nvvm", "libnvJitLink"})) return std::nullopt;
    const absl::string_view function = frame.function();
    const absl::string_view cuda_name = CudaName(function);
    std::optional<Kind> kind = NcclKind(function);
    if (!kind) kind = TorchKind(function);
    if (!kind && CanBlock(cuda_name)) kind = Kind::kWaiting;
    if (!kind && !InDriver(frame)) continue;
    if (!kind &&
        StartsWithAny(cuda_name, {"Init", "Module", "Library", "Link", "DevicePrimaryCtx", "GetDevice", "SetDevice"})) {
      return std::nullopt;
    }
    // The driver's inner functions have no names.
    if (!call) call = {.name = "a CUDA call"};
    if (kind) {
      call->kind = *kind;
      call->name = std::string(absl::StartsWith(function, "pnccl") ? function.substr(1) : function);
    }
    outermost = i;
  }
  if (!call || outermost + 1 >= frames.size()) return std::nullopt;
  const NativeFrame& caller = frames[outermost + 1];
  const bool own_thread = caller.in_libc() || StartsWithAny(caller.library(), {"libstdc++", "libnccl"});
  // A lock's holder is the better answer.
  if (own_thread || (thread.blocked() && absl::StartsWith(LibcCallOf(thread), "pthread_mutex"))) return std::nullopt;
  call->returns_to = caller.registers.value[REG_IP];
  return call;
}

}  // namespace torchbpf

#include "runtimes/cuda/host_calls.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/gpu_libraries.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

using Kind = GpuCallKind;

// The function's name without the first of the prefixes that it has, or empty.
absl::string_view After(Names prefixes, absl::string_view function) {
  for (const absl::string_view prefix : prefixes) {
    if (absl::ConsumePrefix(&function, prefix)) {
      return !function.empty() && absl::ascii_isupper(function[0]) ? function : "";
    }
  }
  return "";
}

// HIP's functions are named as CUDA's are, and RCCL's are NCCL's. Both may jump to an inner function of the like name.
absl::string_view CudaName(const NamedFrame& frame) {
  return After({"__cuda", "cuda", "cu", "hip::hip", "hip"}, frame.function);
}
absl::string_view NcclName(const NamedFrame& frame) {
  return absl::StripSuffix(After({"pnccl", "nccl"}, frame.function), "_impl");
}
bool InDriver(const NamedFrame& frame) { return IsGpuDriver(frame.library); }
bool Loads(const NamedFrame& frame) {
  return InDriver(frame) && StartsWithAny(CudaName(frame), {"ModuleLoad", "ModuleGet", "Library"});
}

// Compiling can take minutes, and every library registers its kernels as it is loaded. Neither needs the GPU.
bool IsWork(const NamedFrame& frame) {
  return StartsWithAny(frame.library, {"libnvidia-ptxjit", "libnvidia-nvvm", "libnvidia-gpucomp", "libnvidia-tileiras",
                                       "libnvJitLink", "libnvrtc", "libamd_comgr", "libhiprtc"}) ||
         StartsWithAny(frame.function,
                       {"__cudaRegister", "__cudaUnregister", "cuLink", "__hipRegister", "__hipUnregister"});
}

// The CUDA runtime and NCCL may be linked into anything, so their public names count wherever they are.
std::optional<Kind> CudaKind(const NamedFrame& frame) {
  const absl::string_view name = CudaName(frame);
  if (IsOneOf(name, {"Init", "InitDevice", "GetDeviceCount"}) ||
      StartsWithAny(name, {"DevicePrimaryCtxRetain", "CtxCreate"})) {
    return Kind::kStarting;
  }
  const bool blocks = StartsWithAny(name, {"StreamSynchronize",
                                           "EventSynchronize",
                                           "DeviceSynchronize",
                                           "CtxSynchronize",
                                           "Memcpy",
                                           "Memset",
                                           "Free",
                                           "MemFree",
                                           "Malloc",
                                           "MemAlloc",
                                           "HostAlloc",
                                           "Launch",
                                           "GraphLaunch",
                                           "EventRecord",
                                           "EventQuery",
                                           "EventDestroy",
                                           "StreamWaitEvent",
                                           "StreamQuery",
                                           "HostMalloc",
                                           "HostFree",
                                           "ModuleLaunch",
                                           "ExtLaunch",
                                           "ExtModuleLaunch"});
  return blocks || Loads(frame) ? std::optional(Kind::kWaiting) : std::nullopt;
}

std::optional<Kind> NcclKind(const NamedFrame& frame) {
  const absl::string_view name = NcclName(frame);
  if (StartsWithAny(name, {"CommInitRank", "CommSplit"})) return Kind::kConnecting;
  if (IsOneOf(name, {"CommDestroy", "CommAbort", "CommFinalize"})) return Kind::kClosing;
  if (IsOneOf(name, {"CommInitAll", "CommShrink"})) return Kind::kWaiting;  // Not for every rank of a group.
  if (IsOneOf(absl::StripSuffix(name, "Config"),
              {"GroupEnd", "EnqueueCheck", "AllReduce", "Reduce", "ReduceScatter", "AllGather", "Broadcast", "Bcast",
               "Send", "Recv", "AlltoAll", "Gather", "Scatter"})) {
    return Kind::kEntering;
  }
  // ncclGroupEnd may be no more than a jump to this.
  if (name == "GroupEndInternal") return Kind::kEntering;
  const bool asks = StartsWithAny(name, {"Get", "CommGetAsyncError", "CommCount", "CommUserRank", "CommCuDevice"});
  return name.empty() || asks ? std::nullopt : std::optional(Kind::kMeeting);
}

// PyTorch's own loops around those, which poll and sleep. A non-blocking communicator is waited for only there.
std::optional<Kind> TorchKind(const NamedFrame& frame, absl::string_view callee) {
  const absl::string_view function = frame.function;
  if (!StartsWithAny(function, {"c10d::", "torch::cuda::nccl::"}) || !ContainsAny(function, {"NCCL", "nccl"})) {
    return std::nullopt;
  }
  const absl::string_view method = function.substr(function.rfind(':') + 1);
  if (IsOneOf(method, {"broadcastUniqueNCCLID", "allgatherUniqueNCCLIDs", "exchangeUniqueId", "exchangeUniqueIds",
                       "createNcclComm", "waitForNcclChildComm", "waitReady", "waitUntilInitialized"})) {
    return Kind::kConnecting;
  }
  // A communicator that is made within a group of calls connects at the group's end, as in PyTorch 2.1.
  if (method == "getNCCLComm" && absl::StrContains(callee, "ncclGroupEnd")) return Kind::kConnecting;
  if (IsOneOf(method, {"waitForNcclCompletion", "waitForNcclOperation", "groupEndNonblocking", "NCCL_CHECK_TIMEOUT"})) {
    return Kind::kEntering;
  }
  if (absl::StrContains(function, "WorkNCCL::")) {
    return StartsWithAny(method, {"wait", "synchronize"}) ? std::optional(Kind::kWaiting) : std::nullopt;
  }
  const bool closes = IsOneOf(method, {"shutdown", "finalize", "destroy", "abort"});
  if (closes) return Kind::kClosing;
  // Some of those loops are macros, and have no frame of their own. The watchdog's checks ask for the error only once.
  const bool polls = absl::EndsWith(callee, "sched_yield") ||
                     (absl::EndsWith(callee, "NCCLComm::getAsyncError") && !absl::StartsWith(method, "check"));
  return polls ? std::optional(Kind::kEntering) : std::nullopt;
}

bool StartsThread(const NamedFrame& frame) {
  return IsLibcPath(frame.library) || absl::StartsWith(frame.library, "libstdc++") ||
         StartsWithAny(frame.function, {"std::", "execute_native_thread_routine"});
}

}  // namespace

bool IsInterpreter(absl::string_view library) { return StartsWithAny(library, {"python", "libpython"}); }

// The outermost frame that tells decides, as it is what the program has called.
std::optional<CallOnStack> FindGpuCall(std::span<const NamedFrame> stack) {
  std::optional<CallOnStack> call;
  for (size_t i = 0; i < stack.size() && !IsInterpreter(stack[i].library); ++i) {
    const NamedFrame& frame = stack[i];
    if (IsWork(frame)) return std::nullopt;
    std::optional<Kind> kind = NcclKind(frame);
    if (!kind) kind = TorchKind(frame, i > 0 ? stack[i - 1].function : "");
    if (!kind) kind = CudaKind(frame);
    // The driver's inner functions have no names. The runtime's count only on the way into it.
    const bool passes_on = call && (IsNccl(frame.library) || absl::StartsWith(frame.library, "libcudart"));
    if (!kind && !InDriver(frame) && !passes_on) continue;
    if (!call) call.emplace();
    call->caller = i + 1;
    call->loads = call->loads || Loads(frame);
    // Whatever call comes first starts the driver.
    if (kind && (call->kind != Kind::kStarting || kind != Kind::kWaiting)) call->kind = *kind;
    if (kind || !CudaName(frame).empty()) {
      call->name = std::string(frame.function.substr(absl::StartsWith(frame.function, "pnccl") ? 1 : 0));
    }
  }
  if (!call || std::ranges::all_of(stack.subspan(call->caller), StartsThread)) return std::nullopt;
  return call;
}

}  // namespace torchbpf

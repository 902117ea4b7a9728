#include "runtimes/cuda/host_calls.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/gpu_libraries.h"
#include "base/interpreter.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

using Kind = GpuCallKind;
using enum NameList;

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
bool Loads(const Rules& rules, const NamedFrame& frame) {
  return InDriver(frame) && rules.Lists(kGpuLoads, CudaName(frame));
}

// The CUDA runtime and NCCL may be linked into anything, so their public names count wherever they are.
std::optional<Kind> CudaKind(const Rules& rules, const NamedFrame& frame) {
  const absl::string_view name = CudaName(frame);
  if (name.empty()) return std::nullopt;
  if (rules.Lists(kGpuStarts, name)) return Kind::kStarting;
  return rules.Lists(kGpuWaits, name) || Loads(rules, frame) ? std::optional(Kind::kWaiting) : std::nullopt;
}

std::optional<Kind> NcclKind(const Rules& rules, const NamedFrame& frame) {
  const absl::string_view name = NcclName(frame);
  if (name.empty() || rules.Lists(kNcclAsks, name)) return std::nullopt;
  if (rules.Lists(kNcclConnects, name)) return Kind::kConnecting;
  if (rules.Lists(kNcclCloses, name)) return Kind::kClosing;
  if (rules.Lists(kNcclWaits, name)) return Kind::kWaiting;
  return rules.Lists(kNcclLaunches, absl::StripSuffix(name, "Config")) ? Kind::kEntering : Kind::kMeeting;
}

// PyTorch's own loops around those, which poll and sleep. A non-blocking communicator is waited for only there.
std::optional<Kind> TorchKind(const Rules& rules, const NamedFrame& frame, absl::string_view callee) {
  const absl::string_view function = frame.function;
  if (!StartsWithAny(function, {"c10d::", "torch::cuda::nccl::"}) || !ContainsAny(function, {"NCCL", "nccl"})) {
    return std::nullopt;
  }
  const absl::string_view method = function.substr(function.rfind(':') + 1);
  if (rules.Lists(kGroupConnects, method)) return Kind::kConnecting;
  // A communicator that is made within a group of calls connects at the group's end, as in PyTorch 2.1.
  if (method == "getNCCLComm" && absl::StrContains(callee, "ncclGroupEnd")) return Kind::kConnecting;
  if (rules.Lists(kGroupLaunches, method)) return Kind::kEntering;
  if (absl::StrContains(function, "WorkNCCL::")) {
    return StartsWithAny(method, {"wait", "synchronize"}) ? std::optional(Kind::kWaiting) : std::nullopt;
  }
  if (rules.Lists(kGroupCloses, method)) return Kind::kClosing;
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

// The outermost frame that tells decides, as it is what the program has called.
std::optional<CallOnStack> FindGpuCall(std::span<const NamedFrame> stack, const Rules& rules) {
  std::optional<CallOnStack> call;
  for (size_t i = 0; i < stack.size() && !IsInterpreter(stack[i].library); ++i) {
    const NamedFrame& frame = stack[i];
    if (rules.Lists(kGpuWork, frame.library) || rules.Lists(kGpuWork, frame.function)) return std::nullopt;
    std::optional<Kind> kind = NcclKind(rules, frame);
    if (!kind) kind = TorchKind(rules, frame, i > 0 ? stack[i - 1].function : "");
    if (!kind) kind = CudaKind(rules, frame);
    // The driver's inner functions have no names. The runtime's count only on the way into it.
    const bool passes_on = call && (IsNccl(frame.library) || absl::StartsWith(frame.library, "libcudart"));
    if (!kind && !InDriver(frame) && !passes_on) continue;
    if (!call) call.emplace();
    call->caller = i + 1;
    call->loads = call->loads || Loads(rules, frame);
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

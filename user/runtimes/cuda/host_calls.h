// Recognises, from the names on its stack alone, a thread that is inside CUDA or NCCL on the program's behalf.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "absl/strings/string_view.h"
#include "rules/rules.h"

namespace torchbpf {

enum class GpuCallKind {
  kWaiting,     // For the GPU.
  kStarting,    // For the driver, or for its first context.
  kEntering,    // NCCL is launching an operation.
  kConnecting,  // NCCL is making a communicator.
  kClosing,     // NCCL is destroying one, which waits for the other ranks of the host.
  kMeeting,     // Any other call into NCCL. Those that last are the ones that all ranks make together.
};

struct NamedFrame {
  absl::string_view library;   // Without its folder.
  absl::string_view function;  // Without its parameters. Empty if it has no symbol.
};

struct CallOnStack {
  GpuCallKind kind = GpuCallKind::kWaiting;
  std::string name;    // Empty if no frame has one, as the public functions of older drivers leave no frame.
  bool loads = false;  // It is loading a kernel, for which the driver first lets the GPU drain.
  size_t caller = 0;   // The frame that it returns to.
};

// `stack` is innermost first, and is read as far as the interpreter's first frame. Nothing for the libraries' own
// threads, or for work such as compiling.
std::optional<CallOnStack> FindGpuCall(std::span<const NamedFrame> stack, const Rules& rules = *BuiltInRules());

}  // namespace torchbpf

// What libtorchbpf_cupti.so keeps in the job for the tracer to read from outside. Its size is fixed.
#pragma once

#include <array>
#include <cstdint>

namespace torchbpf {

inline constexpr const char* kLedgerLibrary = "libtorchbpf_cupti.so";
inline constexpr const char* kLedgerSymbol = "torchbpf_kernel_ledger";

struct KernelLedger {
  static constexpr const char* kGraph = "a CUDA graph";  // The name of a replay, whose kernels are not seen one by one.
  // The job may have been started with the library of another release.
  static constexpr uint32_t kVersion = 1;

  struct Launch {
    uint64_t number = 0;  // From 1. 0 in a free slot, and while the slot is being written.
    uint64_t context = 0;
    uint64_t stream = 0;
    int64_t launched_ns = 0;  // CLOCK_MONOTONIC.
    uint32_t correlation = 0;
    std::array<char, 220> name{};  // Mangled, and cut short.
  };

  uint32_t version = kVersion;
  uint32_t recording = 0;
  uint64_t launched = 0;
  uint64_t dropped = 0;             // Launches for which there was no slot.
  std::array<char, 232> refusal{};  // Why it is not recording.
  std::array<Launch, 2048> unfinished{};
};

}  // namespace torchbpf

// TORCHBPF_FUZZ names the target.
#include <cstdint>
#include <cstdlib>

#include "targets.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const torchbpf::FuzzTarget kTarget = torchbpf::FuzzTargets().at(std::getenv("TORCHBPF_FUZZ"));
  kTarget({reinterpret_cast<const char*>(data), size});
  return 0;
}

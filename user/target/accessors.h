// Field offsets and constants, read from the machine code of small functions. Those survive stripping.
#pragma once

#include <cstdint>
#include <vector>

#include "target/object_file.h"

namespace torchbpf {

struct Accesses {
  std::vector<uint64_t> loads;      // Displacements from a register other than the stack's and the program counter.
  std::vector<uint64_t> constants;  // That it stores to memory.
};

// Of the moves of `bytes` bytes in the function, in order. Empty if there is no such function.
Accesses AccessesOf(ObjectFile& file, absl::string_view function, size_t bytes);

// The same for the code of either processor.
Accesses X86Accesses(absl::string_view code, size_t bytes);
Accesses Aarch64Accesses(absl::string_view code, size_t bytes);

}  // namespace torchbpf

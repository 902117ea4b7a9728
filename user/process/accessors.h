// Field offsets and constants, read from the machine code of small functions. Those survive stripping.
#pragma once

#include <cstdint>
#include <vector>

#include "process/elf_file.h"

namespace torchbpf {

struct Accesses {
  std::vector<uint64_t> loads;      // Displacements from a register other than the stack's and the program counter.
  std::vector<uint64_t> constants;  // That it stores to memory.
};

// Of the moves of `bytes` bytes in the function, in order. Empty if there is no such function.
Accesses AccessesOf(ElfFile& file, absl::string_view function, size_t bytes);

}  // namespace torchbpf

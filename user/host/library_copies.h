// Copies of the symbols and unwind rules of libraries that lie on remote mounts.
#pragma once

#include <cstdint>
#include <string>

#include "base/files.h"

namespace torchbpf {

// From now on they are files without a name in this folder, as long as its disk has `reserve` bytes to spare. The
// kernel can then drop their pages, as it does those of a local library. Otherwise they are kept in memory.
void KeepCopiesIn(const std::string& folder, uint64_t reserve);

// An empty one.
UniqueFd NewCopy();

// The bytes that a copy takes in memory for good. 0 for any other file.
uint64_t MemoryOfCopy(int fd);

// Byte for byte: a build id would let one user's file pass for another's.
bool SameCopies(int left, int right);

}  // namespace torchbpf

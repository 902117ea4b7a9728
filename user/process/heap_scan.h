// The last resort for finding an object: searching a process's heap for a word.
#pragma once

#include <vector>

#include "process/procfs.h"

namespace torchbpf {

// The addresses at which one of `words` stands in private, writable, anonymous memory. It reads only pages that are
// in memory, so it brings nothing in from swap, and at most `limit` bytes, the smallest mappings first.
std::vector<Address> ScanHeap(int tid, const std::vector<Mapping>& mappings, const std::vector<uint64_t>& words,
                              size_t limit);

}  // namespace torchbpf

// The last resort for finding an object: searching a process's heap for a word.
#pragma once

#include <vector>

#include "host/procfs.h"

namespace torchbpf {

// See Target::ScanHeap.
std::vector<Address> ScanHeap(int tid, const std::vector<Mapping>& mappings, const std::vector<uint64_t>& words,
                              size_t limit);

}  // namespace torchbpf

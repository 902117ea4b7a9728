// Gloo's work objects and their tensors. Fields are found by their shape, as their offsets differ in every version.
#pragma once

#include <string>
#include <vector>

#include "target/rtti.h"
#include "torchbpf/snapshot.h"

namespace torchbpf::gloo {

// From a work's mangled type and the first words of its first tensor's TensorImpl, if there is one.
Operation DescribeWork(absl::string_view type, const std::vector<uint64_t>& tensor);

// The same for a work that is still there, with its root. It has no sequence number yet.
Operation ReadWork(Memory& memory, Rtti& rtti, Address work, int group_size);

}  // namespace torchbpf::gloo

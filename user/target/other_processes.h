// What can be told of any process of the host, watched or not, without reading its memory.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "target/target.h"

namespace torchbpf {

std::optional<TaskStatus> StatusOf(Target& target, int tid);

// Empty if they cannot be read.
std::vector<Mapping> MappingsOf(Target& target, int tid);

bool MapsTorchOrNccl(const std::vector<Mapping>& mappings);

// What a descriptor is open on, such as "/data/x" or "pipe:[5]".
std::string PathOfDescriptor(Target& target, int tid, int fd);

// `path` as thread `tid` would resolve it from the descriptor `folder`, or from its working folder if that is negative.
std::string AbsolutePath(Target& target, int tid, const std::string& path, int folder = -1);

}  // namespace torchbpf

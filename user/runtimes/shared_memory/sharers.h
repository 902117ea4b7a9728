#pragma once

#include <optional>
#include <vector>

#include "target/job_view.h"

namespace torchbpf {

// The mapping that `address` lies in, if other processes can map that memory too.
std::optional<Mapping> SharedMappingAt(const JobView& job, const ProcessView& process, Address address);

// The other watched processes that map it.
std::vector<const ProcessView*> SharersOf(const JobView& job, const ProcessView& process, const Mapping& mapping);

}  // namespace torchbpf

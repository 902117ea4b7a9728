// What inspections that are taken without BPF cannot tell.
#pragma once

#include <vector>

#include "absl/status/status.h"
#include "capture/inspection_reader.h"

namespace torchbpf {

// `refusal` is why there is no BPF.
void AddGapsWithoutBpf(const absl::Status& refusal, const InspectionReader& reader, Inspection& inspection);

}  // namespace torchbpf

// What a finding says of culprits that are known only from their dumps of the Flight Recorder.
#pragma once

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

void AddWhatDumpsShow(const InspectionIndex& job, const Cause& cause, Finding& finding);

}  // namespace torchbpf

// Gathers what was read that explains a finding, and lets its advice follow from that.
#pragma once

#include "analysis/cause.h"
#include "analysis/inspection_index.h"
#include "rules/rules.h"

namespace torchbpf {

void AddWhy(const InspectionIndex& job, const Cause& cause, const Rules& rules, Finding& finding);

}  // namespace torchbpf

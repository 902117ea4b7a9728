// Whether the job moves. This is judged apart from the findings, as the list of known waits will never be complete.
#pragma once

#include "analysis/dependencies.h"
#include "analysis/describe.h"

namespace torchbpf {

Progress JudgeProgress(const LookIndex& job, const Dependencies& dependencies, bool has_findings, Describer& describer);

}  // namespace torchbpf

// What a finding says of GPUs and hosts.
#pragma once

#include "analysis/cause.h"
#include "analysis/job.h"

namespace torchbpf {

// Adds what the host shows. Where the calls of a GPU job agree, it also says so, and which ranks did not finish.
void AddHardware(const Job& job, const Cause& cause, Finding& finding);

}  // namespace torchbpf

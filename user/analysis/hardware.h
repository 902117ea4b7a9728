// What a finding says of GPUs and hosts.
#pragma once

#include <string>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

// For a cause with no culprit. It completes "although ...", and claims no more than was compared.
std::string WhatAgrees(const InspectionIndex& job, const Cause& cause);

// Adds what the host shows. Where the ranks' calls agree, it also names the link or the GPU, or says that it cannot.
void AddHardware(const InspectionIndex& job, const Cause& cause, Finding& finding);

// An error does not end the operation, so the job waits on until a watchdog or a timeout acts.
void AddNcclErrors(const InspectionIndex& job, const Cause& cause, Finding& finding);

}  // namespace torchbpf

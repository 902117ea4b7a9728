// What a finding says of GPUs and hosts.
#pragma once

#include <string>

#include "analysis/cause.h"
#include "analysis/look_index.h"

namespace torchbpf {

// For a cause with no culprit. It completes "although ...", and claims no more than was compared.
std::string WhatAgrees(const LookIndex& job, const Cause& cause);

// Adds what the host shows. Where the calls of a GPU job agree, it also says so, and which ranks did not finish.
void AddHardware(const LookIndex& job, const Cause& cause, Finding& finding);

}  // namespace torchbpf

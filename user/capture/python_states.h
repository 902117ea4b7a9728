// Chooses the threads whose branches and values are read. A healthy job has few, and each is read once.
#pragma once

#include "capture/look_budget.h"
#include "runtimes/readings.h"

namespace torchbpf {

// `previous` is the time of the look before, or 0.
void AddPythonStates(const Readings& readings, LookBudget& budget, Nanos previous, Look& look);

}  // namespace torchbpf

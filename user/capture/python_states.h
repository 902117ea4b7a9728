// Chooses the threads whose branches and values are read. A healthy job has few, and each is read once.
#pragma once

#include "capture/inspection_budget.h"
#include "runtimes/readings.h"

namespace torchbpf {

// `previous` is the time of the inspection before, or 0.
void AddPythonStates(const Readings& readings, InspectionBudget& budget, Nanos previous, Inspection& inspection);

}  // namespace torchbpf

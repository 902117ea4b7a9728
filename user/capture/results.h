// Whether a thread's work gets somewhere. Using a CPU, reading or failing again does not show that.
#pragma once

#include "capture/inspection_budget.h"
#include "runtimes/readings.h"

namespace torchbpf {

// Gives the inspection's threads their `result`, `results_watched_ns` and `error`. A job that moves is left alone.
void AddResults(const Readings& readings, InspectionBudget& budget, Inspection& inspection);

}  // namespace torchbpf

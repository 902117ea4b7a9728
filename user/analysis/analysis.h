// The verdict on what was captured. Pure: it reads nothing but its arguments.
#pragma once

#include "rules/user_code.h"
#include "torchbpf/finding.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// A finding has to hold in both inspections. Passing the same inspection twice tells what a second one could confirm.
Report Analyze(Inspection before, Inspection now, Nanos threshold, const UserCode& user_code = {});

// Judges its last two inspections, of which it must have at least two.
Report Analyze(const Snapshot& snapshot, Nanos threshold, const UserCode& user_code = {});
Report Analyze(Snapshot&& snapshot, Nanos threshold, const UserCode& user_code = {});

// Its waiters, and those of its culprits that cannot go on themselves.
std::vector<const Entry*> HeldUpIn(const Finding& finding);

// Whether some finding holds up more than a background thread.
bool WasHung(const Report& report);

enum ExitStatus { kNoFinding = 0, kFinding = 1, kCouldNotRun = 2, kCouldNotSee = 3 };
ExitStatus ExitStatusOf(const Report& report);

}  // namespace torchbpf

// Which process is which rank of which job. For any backend.
#pragma once

#include "runtimes/c10d/local_group.h"
#include "runtimes/cpython/interpreter.h"
#include "runtimes/process_roles.h"
#include "runtimes/runtime.h"

namespace torchbpf {

// Adds the groups that threads inside init_process_group or new_group are making.
void ReadGroupsBeingJoined(const JobView& job, const python::Interpreters& pythons, LocalGroups& groups);

// Joins the processes' views of their groups, and accounts for the ranks that are in none.
RankReadings MatchRanks(const JobView& job, const python::Interpreters& pythons, const ProcessRoles& roles,
                        LocalGroups groups);

}  // namespace torchbpf

// Gives global ranks to communicators that are not part of a process group. They know only their own numbering.
#pragma once

#include <map>

#include "runtimes/c10d/local_group.h"

namespace torchbpf {

// Among processes that have no other groups, the largest communicator that they all share stands for the world.
void ChooseWorlds(const JobView& job, LocalGroups& local);

// Fills in the members of the other communicators of one job, whose processes are `present` by global rank.
void NumberAnonymousGroups(LocalGroups& local, const std::map<int, const ProcessView*>& present);

}  // namespace torchbpf

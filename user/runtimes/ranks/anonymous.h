// Gives global ranks to communicators that are not part of a process group. They know only their own numbering.
#pragma once

#include <map>

#include "runtimes/ranks/local_group.h"

namespace torchbpf {

// Among processes that have no other groups, the largest communicator that they all share stands for the world.
void ChooseWorlds(Scene& scene);

// Fills in the members of the other communicators of one job, whose processes are `present` by global rank.
void NumberAnonymousGroups(Scene& scene, const std::map<int, ProcessView*>& present);

}  // namespace torchbpf

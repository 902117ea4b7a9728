// Ranks, or torchrun's agents, that wait to join a job but cannot meet, as they were told different things.
#pragma once

#include <string>
#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"

namespace torchbpf {

// Each is a mismatch, whose evidence is all who wait to join.
std::vector<Cause> FindDisagreements(const InspectionIndex& job);

// torchrun's agents that wait, in a list for each rendezvous.
std::vector<std::vector<int>> AgentsByRendezvous(const InspectionIndex& job);

std::string DisagreementSummary(const InspectionIndex& job, const Cause& cause);
Advice DisagreementAdvice(const InspectionIndex& job, const Cause& cause);

// Whether ranks on other hosts could not come to that store, so that their being unseen is no excuse.
bool IsOutOfReach(const Belief& belief);

}  // namespace torchbpf

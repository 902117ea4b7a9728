// A partial view is called partial.
#pragma once

#include <map>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// By job, the ranks of its groups of which the inspection has no record.
std::map<StoreId, std::vector<int>> UnseenRanks(const Inspection& inspection);

// One for each such job, with the command that collects the rest.
std::vector<Gap> UnseenRankGaps(const Inspection& inspection);

// For how long the thread has waited for other ranks or for its GPU without progress. Nothing if it does not.
std::optional<Nanos> WaitForRanks(const Inspection& inspection, const Thread& thread);

}  // namespace torchbpf

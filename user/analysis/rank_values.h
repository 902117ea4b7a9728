// Something that is not the same on all ranks, in words that read as well for a thousand ranks as for two.
#pragma once

#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "torchbpf/finding.h"

namespace torchbpf {

using RanksByValue = absl::flat_hash_map<std::string, std::vector<int>>;

// "ranks 0-5,7". Of many that are scattered: "412 ranks (3, 7, 8 and more)".
std::string RanksInBrief(std::vector<int> ranks);

// The same, as the subject of a verb in its two forms: "rank 1 is", "ranks 0,2 are".
std::string RanksThat(const std::vector<int>& ranks, absl::string_view one, absl::string_view many);

// The rarest first, and of equally rare ones that of the lowest rank.
std::vector<ValueOnRanks> RarestFirst(RanksByValue ranks_by_value);

// "24 on rank 1, and 26 on ranks 0,2".
std::string ValuesInWords(const std::vector<ValueOnRanks>& values);

}  // namespace torchbpf

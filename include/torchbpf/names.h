// How enum values are spelt in snapshots and reports, in the order of their enums. Released names never change.
#pragma once

#include <array>

#include "torchbpf/finding.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

constexpr auto NamesOf(Evidence /*unused*/) { return std::array{"proven", "strong", "weak", "guess"}; }
constexpr auto NamesOf(Party::Kind /*unused*/) { return std::array{"thread", "process", "gone", "outside"}; }
constexpr auto NamesOf(ThreadState /*unused*/) {
  return std::array{"running", "sleeping", "uninterruptible", "stopped", "traced"};
}
constexpr auto NamesOf(BranchKind /*unused*/) { return std::array{"test", "loop", "handler"}; }
constexpr auto NamesOf(Use /*unused*/) { return std::array{"none", "in_function", "nearby", "on_line"}; }
constexpr auto NamesOf(Rank::State /*unused*/) { return std::array{"live", "gone", "unseen"}; }
constexpr auto NamesOf(Connection::Use /*unused*/) { return std::array{"other", "store", "ranks"}; }
constexpr auto NamesOf(ProxyPattern /*unused*/) {
  return std::array{"idle", "ring", "ring_twice", "chain", "tree", "pair", "other"};
}
constexpr auto NamesOf(FindingKind /*unused*/) {
  return std::array{"deadlock", "abandoned", "mismatch", "stall", "slow"};
}
constexpr auto NamesOf(Activity /*unused*/) { return std::array{"idle", "io", "computing"}; }

constexpr auto NamesOf(TimeColumn /*unused*/) {
  return std::array{"working", "gpu", "collectives", "input", "gc", "other_waits", "no_cpu"};
}
constexpr auto NamesOf(Phase /*unused*/) {
  return std::array{"input", "forward", "backward",   "optimizer", "collectives",
                    "gpu",   "compile", "checkpoint", "other"};
}
constexpr auto NamesOf(ProgressState /*unused*/) { return std::array{"moving", "idle", "still"}; }

template <typename Enum>
constexpr const char* NameOf(Enum value) {
  return NamesOf(value).at(static_cast<size_t>(value));
}

}  // namespace torchbpf

#include "analysis/disagreements.h"

#include <algorithm>
#include <set>

#include "absl/container/btree_map.h"
#include "analysis/operations.h"
#include "base/rank_text.h"
#include "base/sort_by_key.h"
#include "base/text.h"

namespace torchbpf {
namespace {

const Belief& BeliefOf(const InspectionIndex& job, int index) { return *job.Awaited(index)->belief; }

// A loopback address means another place on each host.
std::string PlaceOf(const InspectionIndex& job, int index) {
  const StoreId& store = BeliefOf(job, index).store;
  return store.SameOnEveryHost() ? store.name() : absl::StrCat(store.name(), " on ", job.HostOf(job.thread(index).pid));
}

int RootOf(const InspectionIndex& job, int pid) {
  constexpr int kMaxDepth = 64;
  for (int depth = 0; depth < kMaxDepth; ++depth) {
    const Process* process = job.FindProcess(pid);
    if (process == nullptr || job.FindProcess(process->parent_pid) == nullptr) break;
    pid = process->parent_pid;
  }
  return pid;
}

// What suggests that two processes were meant to be one job.
std::vector<std::string> TiesOf(const InspectionIndex& job, int index) {
  const int pid = job.thread(index).pid;
  const StoreId& store = BeliefOf(job, index).store;
  const Process* process = job.FindProcess(pid);
  std::vector<std::string> ties = {absl::StrCat("root ", RootOf(job, pid))};
  if (process != nullptr && !process->slurm_job.empty()) return {absl::StrCat("slurm ", process->slurm_job)};
  if (!store.empty()) ties.push_back(PlaceOf(job, index));
  if (job.inspection().origins && store.port()) ties.push_back(absl::StrCat("port ", *store.port()));
  if (const std::string address = store.Address(); store.kind() == StoreKind::kTcp) {
    ties.push_back("host " + address.substr(0, address.rfind(':')));
  }
  // One user can have another number on each host.
  if (process != nullptr && process->uid && !job.inspection().origins) {
    for (std::string& tie : ties) absl::StrAppend(&tie, " of ", *process->uid);
  }
  return ties;
}

std::vector<std::vector<int>> Families(const InspectionIndex& job, bool agents) {
  std::vector<int> joining;
  absl::flat_hash_map<std::string, size_t> numbers;  // Of the ties.
  std::vector<std::vector<int>> by_tie;
  IdMap<absl::InlinedVector<size_t, 4>> ties;
  for (int index = 0; index < job.size(); ++index) {
    if (!job.SeenTwice(index) || !job.Awaited(index)->belief || BeliefOf(job, index).agent != agents) continue;
    joining.push_back(index);
    for (const std::string& tie : TiesOf(job, index)) {
      const size_t number = ties[index].emplace_back(numbers.try_emplace(tie, numbers.size()).first->second);
      by_tie.resize(numbers.size());
      by_tie[number].push_back(index);
    }
  }
  std::vector<std::vector<int>> families;
  std::vector<bool> placed(job.size());
  const auto place = [&](int index) { return !placed[index] && (placed[index] = true); };
  for (const int first : joining) {
    if (!place(first)) continue;
    std::vector<int>& family = families.emplace_back(1, first);
    for (size_t i = 0; i < family.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
      for (const size_t tie : ties[family[i]]) {
        std::ranges::copy_if(std::exchange(by_tie[tie], {}), std::back_inserter(family), place);
      }
    }
    SortByKey(family, [&](int index) { return std::pair(BeliefOf(job, index).rank, index); });
  }
  return families;
}

template <typename Key>
std::vector<std::vector<int>> SplitBy(const std::vector<int>& threads, Key key) {
  absl::btree_map<decltype(key(0)), std::vector<int>> by_key;
  for (const int index : threads) by_key[key(index)].push_back(index);
  std::vector<std::vector<int>> camps;
  camps.reserve(by_key.size());
  for (auto& [value, camp] : by_key) camps.push_back(std::move(camp));
  return camps;
}

std::vector<int> SharingARank(const InspectionIndex& job, const std::vector<int>& threads) {
  std::vector<int> sharing;
  for (const std::vector<int>& camp : SplitBy(threads, [&](int index) { return BeliefOf(job, index).rank; })) {
    if (camp.size() > 1 && BeliefOf(job, camp[0]).rank) sharing.insert(sharing.end(), camp.begin(), camp.end());
  }
  return sharing;
}

// If another process is on its way to being one of the missing ranks, this is a job of its own with a late rank.
bool AwaitsALateRank(const InspectionIndex& job, int index) {
  return std::ranges::count(job.PartiesOf(index), Party::Kind::kThread, &Party::kind) > 0;
}

Cause Mismatch(Disagreement about, const std::vector<int>& all, std::vector<int> culprits) {
  return {.kind = FindingKind::kMismatch,
          .culprits = std::move(culprits),
          .evidence = all,
          .waiters = all,
          .disagreement = about};
}

std::optional<Cause> AtOnePlace(const InspectionIndex& job, const std::vector<int>& camp) {
  const Belief& first = BeliefOf(job, camp[0]);
  if (first.store.empty()) return std::nullopt;
  if (std::vector<int> sharing = SharingARank(job, camp); !sharing.empty()) {
    return Mismatch(Disagreement::kRank, camp, std::move(sharing));
  }
  const auto by_size = SplitBy(camp, [&](int index) { return BeliefOf(job, index).size; });
  if (by_size.size() > 1) return Mismatch(Disagreement::kSize, camp, OutsideMajority(by_size));
  // Several launchers can make up one job between them, so this counts only if no one else has come.
  if (first.size_launched && *first.size_launched < first.size && std::ssize(camp) <= *first.size_launched &&
      !AwaitsALateRank(job, camp[0])) {
    return Mismatch(Disagreement::kSizeLaunched, camp, camp);
  }
  return std::nullopt;
}

// Several camps are parts of one job if together they fit into it.
std::optional<Cause> AcrossPlaces(const InspectionIndex& job, const std::vector<int>& family,
                                  const std::vector<std::vector<int>>& camps) {
  const int size = BeliefOf(job, family[0]).size;
  const auto fits = [&](int index) {
    return BeliefOf(job, index).size == size && !BeliefOf(job, index).store.empty() && !AwaitsALateRank(job, index);
  };
  if (camps.size() < 2 || std::ssize(family) > size || !std::ranges::all_of(family, fits) ||
      !SharingARank(job, family).empty()) {
    return std::nullopt;
  }
  // The store's own host may know it by another address than the rest, who then reach it all the same.
  const auto by_port = SplitBy(family, [&](int index) { return BeliefOf(job, index).store.port(); });
  const bool apart = by_port.size() > 1 || !BeliefOf(job, family[0]).store.port() ||
                     std::ranges::any_of(family, [&](int index) { return BeliefOf(job, index).unconnected; });
  if (apart && SplitBy(family, [&](int index) { return PlaceOf(job, index); }).size() > 1) {
    return Mismatch(Disagreement::kStore, family, OutsideMajority(camps));
  }
  const auto by_id = SplitBy(family, [&](int index) { return BeliefOf(job, index).id; });
  return by_id.size() > 1 ? std::optional(Mismatch(Disagreement::kId, family, OutsideMajority(by_id))) : std::nullopt;
}

}  // namespace

std::vector<Cause> FindDisagreements(const InspectionIndex& job) {
  std::vector<Cause> causes;
  for (const bool agents : {false, true}) {
    for (const std::vector<int>& family : Families(job, agents)) {
      if (std::ranges::none_of(family, [&](int index) { return job.Waited(index) >= job.threshold(); })) continue;
      const auto camps =
          SplitBy(family, [&](int index) { return std::pair(PlaceOf(job, index), BeliefOf(job, index).id); });
      const size_t known = causes.size();
      for (const std::vector<int>& camp : camps) {
        if (std::optional<Cause> cause = AtOnePlace(job, camp)) causes.push_back(*std::move(cause));
      }
      if (std::optional<Cause> cause = causes.size() == known ? AcrossPlaces(job, family, camps) : std::nullopt) {
        causes.push_back(*std::move(cause));
      }
    }
  }
  return causes;
}

std::vector<std::vector<int>> AgentsByRendezvous(const InspectionIndex& job) {
  const std::vector<int> agents = job.ThreadsWhere([&](int index) {
    return job.SeenTwice(index) && job.Awaited(index)->belief && BeliefOf(job, index).agent &&
           !BeliefOf(job, index).store.empty();
  });
  return SplitBy(agents, [&](int index) { return std::pair(PlaceOf(job, index), BeliefOf(job, index).id); });
}

bool IsOutOfReach(const Belief& belief) {
  return belief.local_file || (belief.unconnected && belief.store.kind() == StoreKind::kLoopback);
}

std::string DisagreementSummary(const InspectionIndex& job, const Cause& cause) {
  const Belief& first = BeliefOf(job, cause.culprits[0]);
  const std::string all = Count(cause.evidence.size(), first.agent ? "torchrun agent" : "rank");
  std::set<int> ranks;
  for (const int index : cause.culprits) ranks.insert(BeliefOf(job, index).rank.value_or(0));
  switch (cause.disagreement) {
    case Disagreement::kRank:
      return absl::StrCat("more than one process claims ", ranks.size() > 1 ? "each of " : "to be ",
                          first.agent ? "node " : "", FormatRanks({ranks.begin(), ranks.end()}));
    case Disagreement::kSize:
      return absl::StrCat(all, " disagree on the ", first.agent ? "number of nodes" : "world size");
    case Disagreement::kSizeLaunched:
      return absl::StrCat("the script waits for ", first.size, " ranks, but torchrun has started ",
                          first.size_launched.value_or(0));
    case Disagreement::kId:
      return absl::StrCat(all, " have different rendezvous ids");
    default:
      return absl::StrCat(all, " wait for each other at different ",
                          first.store.port() ? "addresses or ports" : "files");
  }
}

Advice DisagreementAdvice(const InspectionIndex& job, const Cause& cause) {
  const Belief& first = BeliefOf(job, cause.culprits[0]);
  switch (cause.disagreement) {
    case Disagreement::kRank:
      return first.agent ? Advice{"node_ranks_equal"} : Advice{"ranks_equal"};
    case Disagreement::kSize:
      return first.agent ? Advice{"node_counts_differ"} : Advice{"world_sizes_differ"};
    case Disagreement::kSizeLaunched:
      return {"world_size_not_launchers"};
    case Disagreement::kId:
      return {"rendezvous_ids_differ"};
    default:
      return !first.store.port()
                 ? Advice{"store_files_differ"}
                 : Advice{"store_addresses_differ", {first.agent ? "--rdzv-endpoint" : "MASTER_ADDR and MASTER_PORT"}};
  }
}

}  // namespace torchbpf

#include "report/edges.h"

#include <algorithm>
#include <map>
#include <tuple>

namespace torchbpf {
namespace {

class EdgeFinder {
 public:
  explicit EdgeFinder(const Finding& finding) : finding_(finding) {
    // A process stands for its entry that is nearest to the culprits.
    for (const Entry& entry : finding.culprits) Index(entry);
    std::for_each(finding.waiters.rbegin(), finding.waiters.rend(), [&](const Entry& entry) { Index(entry); });
    for (const Entry& entry : finding.related) Index(entry);
  }

  std::vector<WaitEdge> Find() && {
    for (const Entry& entry : finding_.waiters) Add(entry, /*held_up=*/true);
    for (const Entry& entry : finding_.culprits) Add(entry, /*held_up=*/false);
    for (const Entry& entry : finding_.related) Add(entry, /*held_up=*/false);
    return std::move(edges_);
  }

 private:
  using Key = std::tuple<Party::Kind, int, int, std::optional<int>>;

  // A thread that a fork left behind has the ids of a live one, and a rank that is gone may have none.
  static Key KeyOf(Party::Kind kind, int pid, int tid, std::optional<int> rank) {
    if (kind == Party::Kind::kGone) return {kind, pid, tid, pid == 0 ? rank : std::nullopt};
    return {kind, kind == Party::Kind::kThread ? tid : pid, 0, std::nullopt};
  }

  void Index(const Entry& entry) {
    for (const Party::Kind kind : {Party::Kind::kThread, Party::Kind::kProcess, Party::Kind::kGone}) {
      if (entry.gone != (kind == Party::Kind::kGone)) continue;
      positions_.emplace(KeyOf(kind, entry.pid, entry.tid, entry.rank), entries_.size());
    }
    entries_.push_back(&entry);
  }

  // The position of the edge, which is made if it is new.
  std::optional<size_t> EdgeFor(const Entry& entry, bool held_up) {
    std::vector<size_t> targets;
    for (const Party& party : entry.needs) {
      const auto found = positions_.find(KeyOf(party.kind, party.pid, party.tid, party.rank));
      if (found != positions_.end()) targets.push_back(found->second);
    }
    if (targets.empty() && !held_up) return std::nullopt;
    std::ranges::sort(targets);
    targets.erase(std::unique(targets.begin(), targets.end()), targets.end());
    const bool direct = !targets.empty();
    const std::optional<bool> needs_all =
        direct ? std::optional(entry.needs_all || entry.needs.size() == 1) : std::nullopt;
    const auto [slot, is_new] = by_targets_.try_emplace({targets, entry.wait_kind, needs_all}, edges_.size());
    if (is_new) {
      WaitEdge& edge = edges_.emplace_back(WaitEdge{.kind = entry.wait_kind, .needs_all = needs_all, .direct = direct});
      for (const size_t target : targets) edge.to.push_back(entries_[target]);
      if (!direct) edge.to.assign(entries_.begin(), entries_.begin() + std::ssize(finding_.culprits));
    }
    return slot->second;
  }

  // Those that wait for one resource share its list of parties, which is read only once.
  void Add(const Entry& entry, bool held_up) {
    const auto [slot, is_new] = by_list_.try_emplace({entry.needs.begin(), entry.wait_kind, held_up});
    std::optional<size_t>& edge = slot->second;
    if (is_new) edge = EdgeFor(entry, held_up);
    if (edge) edges_[*edge].from.push_back(&entry);
  }

  const Finding& finding_;
  std::vector<const Entry*> entries_;  // The culprits first.
  std::map<Key, size_t> positions_;    // In those.
  std::vector<WaitEdge> edges_;
  std::map<std::tuple<std::vector<size_t>, OpenEnum<WaitKind>, std::optional<bool>>, size_t> by_targets_;
  std::map<std::tuple<const Party*, OpenEnum<WaitKind>, bool>, std::optional<size_t>> by_list_;
};

}  // namespace

std::vector<WaitEdge> EdgesOf(const Finding& finding) { return EdgeFinder(finding).Find(); }

}  // namespace torchbpf

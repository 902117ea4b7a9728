#include "report/outline.h"

#include <algorithm>
#include <functional>

#include "absl/container/btree_set.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "analysis/location.h"
#include "base/id_map.h"

namespace torchbpf {
namespace {

bool IsMainThread(const Entry& entry) { return entry.tid == entry.pid; }
bool RunsProgram(const Entry& entry) { return RunsTheProgram(entry.stack); }
bool IsAtRest(const Entry& entry) { return entry.idle && !RunsProgram(entry); }
// Such as one that waits for another process to die.
bool IsOnWatch(const Entry& entry) { return entry.idle && !IsMainThread(entry); }
bool IsOccupied(const Entry& entry) { return !entry.idle && !IsLaunching(entry.stack); }

// The threads that a report sets out from, and all that their waits lead to.
class Chains {
 public:
  explicit Chains(std::initializer_list<const std::vector<Entry>*> lists) {
    for (const std::vector<Entry>* entries : lists) {
      for (const Entry& entry : *entries) {
        if (entry.gone) continue;
        by_tid_[entry.tid].push_back(&entry);
        by_pid_[entry.pid].push_back(&entry);
      }
    }
  }

  // Returns whether any has passed the test.
  bool StartAt(const std::vector<Entry>& entries, const std::function<bool(const Entry&)>& test) {
    std::vector<const Entry*> next;
    for (const Entry& entry : entries) {
      if (test(entry)) next.push_back(&entry);
    }
    const bool any = !next.empty();
    while (!next.empty()) {
      const Entry& entry = *next.back();
      next.pop_back();
      if (on_chain_.insert(&entry).second && followed_.insert(entry.needs.begin()).second) Follow(entry, next);
    }
    return any;
  }

  bool Has(const Entry& entry) const { return on_chain_.contains(&entry); }
  bool Names(const Entry& entry) const { return named_.contains(&entry); }

 private:
  std::vector<const Entry*> NeededBy(const Entry& entry) {
    std::vector<const Entry*> needed;
    for (const Party& party : entry.needs) {
      if (party.kind == Party::Kind::kThread) std::ranges::copy(by_tid_.Get(party.tid), std::back_inserter(needed));
      if (party.kind != Party::Kind::kProcess) continue;
      std::ranges::copy_if(by_pid_.Get(party.pid), std::back_inserter(needed),
                           [](const Entry* one) { return IsMainThread(*one) || !IsAtRest(*one); });
    }
    return needed;
  }

  // Where any of several could end the wait, those at rest are part of the story only if there is no one else.
  void Follow(const Entry& entry, std::vector<const Entry*>& next) {
    const std::vector<const Entry*> needed = NeededBy(entry);
    const bool follows_all = entry.needs_all || entry.needs.size() == 1 ||
                             std::ranges::all_of(needed, [](const Entry* one) { return IsAtRest(*one); });
    for (const Entry* one : needed) {
      named_.insert(one);
      if (follows_all || !IsAtRest(*one)) next.push_back(one);
    }
  }

  IdMap<absl::InlinedVector<const Entry*, 1>> by_tid_;
  IdMap<absl::InlinedVector<const Entry*, 1>> by_pid_;
  absl::flat_hash_set<const Party*> followed_;  // Thousands of ranks may share one list.
  absl::btree_set<const Entry*> on_chain_;
  absl::flat_hash_set<const Entry*> named_;
};

// There are no chains to follow, and a few lines should do.
Outline OutlineOfIdleJob(const std::vector<Entry>& threads) {
  Outline outline;
  for (const Entry& entry : threads) {
    if (IsMainThread(entry) && RunsProgram(entry)) {
      outline.in_full.push_back(entry);
    } else if (IsMainThread(entry) || RunsProgram(entry)) {
      outline.in_brief.push_back(entry);
    }
  }
  std::stable_partition(outline.in_brief.begin(), outline.in_brief.end(), RunsProgram);
  return outline;
}

}  // namespace

FindingOutline OutlineOf(const Finding& finding) {
  const auto is_rank = [](const Entry& entry) { return entry.rank && !IsOnWatch(entry); };
  const auto is_own = [](const Entry& entry) { return RunsProgram(entry) && !IsOnWatch(entry); };
  const bool ranks_wait = std::ranges::any_of(finding.waiters, is_rank) ||
                          (finding.kind != FindingKind::kStall && std::ranges::any_of(finding.culprits, is_rank));
  Chains chains({&finding.culprits, &finding.waiters, &finding.related});
  chains.StartAt(finding.culprits, [](const Entry& /*entry*/) { return true; });
  if (ranks_wait) {
    chains.StartAt(finding.waiters, is_rank);
  } else if (!chains.StartAt(finding.waiters, is_own) && !chains.StartAt(finding.waiters, RunsProgram)) {
    chains.StartAt(finding.waiters, IsOccupied);
  }
  FindingOutline outline;
  outline.waiters.in_full.reserve(finding.waiters.size());
  for (const Entry& entry : finding.waiters) {
    (chains.Has(entry) ? outline.waiters.in_full : outline.waiters.in_brief).push_back(entry);
  }
  // The first row is the program's own, even if a helper is further from the culprits.
  std::vector<Entry>& rows = outline.waiters.in_full;
  if (const auto own = std::ranges::find_if(rows, is_own); own != rows.end() && !rows[0].rank) {
    std::rotate(rows.begin(), own, own + 1);
  }
  for (const Entry& entry : finding.related) {
    if (chains.Names(entry)) (chains.Has(entry) ? outline.related.in_full : outline.related.in_brief).push_back(entry);
  }
  return outline;
}

Outline OutlineOf(const Progress& progress) {
  if (progress.state == ProgressState::kIdle) return OutlineOfIdleJob(progress.threads);
  Chains chains({&progress.threads});
  absl::flat_hash_set<int> in_program;
  for (const Entry& entry : progress.threads) {
    if (RunsProgram(entry)) in_program.insert(entry.pid);
  }
  // A rank that a framework has forked may have none of the user's frames.
  const bool found = chains.StartAt(progress.threads, [&](const Entry& entry) {
    return RunsProgram(entry) || (entry.rank && IsMainThread(entry) && !in_program.contains(entry.pid));
  });
  if (!found && !chains.StartAt(progress.threads, IsOccupied)) chains.StartAt(progress.threads, IsMainThread);
  Outline outline;
  for (const Entry& entry : progress.threads) {
    if (chains.Has(entry) && !(found && IsLaunching(entry.stack))) {
      outline.in_full.push_back(entry);
    } else if (IsMainThread(entry) || chains.Names(entry)) {
      outline.in_brief.push_back(entry);
    }
  }
  // A long list is cut at its end, which must not break a chain.
  std::stable_partition(outline.in_full.begin(), outline.in_full.end(),
                        [&](const Entry& entry) { return IsMainThread(entry) || !entry.idle || chains.Names(entry); });
  return outline;
}

Outline OutlineOfOthers(const std::vector<Entry>& entries) {
  Outline outline;
  for (const Entry& entry : entries) {
    (entry.must_end ? outline.in_full : outline.in_brief).push_back(entry);
  }
  std::stable_partition(outline.in_brief.begin(), outline.in_brief.end(), RunsProgram);
  return outline;
}

}  // namespace torchbpf

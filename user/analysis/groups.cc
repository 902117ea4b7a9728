#include "analysis/groups.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

using Kind = Standing::Kind;

// A detail that could not be read on one side is no difference.
bool Match(const Operation& left, const Operation& right) {
  const bool sized = left.count && right.count;
  return left.name == right.name && (!sized || (left.count == right.count && left.dtype == right.dtype)) &&
         (!left.root || !right.root || left.root == right.root);
}

std::vector<int> OutsideMajority(std::vector<std::vector<int>> camps) {
  std::ranges::stable_sort(camps, std::greater(), &std::vector<int>::size);
  const bool tie = camps.size() > 1 && camps[0].size() == camps[1].size();
  std::vector<int> odd;
  for (size_t i = tie ? 0 : 1; i < camps.size(); ++i) std::ranges::copy(camps[i], std::back_inserter(odd));
  std::ranges::sort(odd);
  return odd;
}

struct Verdict {
  Standing standing;
  std::vector<Party> parties;
  Evidence evidence = Evidence::kProven;
};

class Linker {
 public:
  explicit Linker(const Look& look) : look_(look) {
    for (const Rank& rank : look.ranks) ranks_[{rank.job, rank.rank}] = &rank;
    for (const Thread& thread : look.threads) {
      threads_[thread.tid] = &thread;
      if (!thread.helper) ++own_threads_[thread.pid];
    }
    for (const Resource& resource : look.resources) {
      if (resource.in_group && resource.in_group->undelivered) {
        cut_off_.emplace(look.groups[resource.in_group->group].job, resource.in_group->rank);
      }
    }
    for (size_t group = 0; group < look.groups.size(); ++group) {
      for (const Member& member : look.groups[group].members) members_[{group, member.rank}] = &member;
    }
  }

  Verdict Judge(const GroupWait& wait) const {
    Verdict verdict = wait.operation.sequence > 0 || wait.joining ? JudgeCollective(wait) : JudgeTransfer(wait);
    if (!look_.groups[wait.group].exact) verdict.evidence = std::max(verdict.evidence, Evidence::kWeak);
    return verdict;
  }

 private:
  const Member* MemberOf(int group, int rank) const {
    const auto found = members_.find({group, rank});
    return found != members_.end() ? found->second : nullptr;
  }

  Rank RankOf(int group, int rank) const {
    const auto found = ranks_.find({look_.groups[group].job, rank});
    return found != ranks_.end() ? *found->second : Rank{.rank = rank, .state = Rank::State::kUnseen};
  }

  bool IsCutOff(const GroupWait& wait, int rank) const {
    return cut_off_.contains({look_.groups[wait.group].job, rank});
  }

  const Thread* FindThread(int tid) const { return threads_.contains(tid) ? threads_.at(tid) : nullptr; }

  // Adds the thread that issues the rank's collectives: the one that last did, or else its main thread.
  void Owe(const GroupWait& wait, const Rank& rank, Verdict& verdict) const {
    const Member* member = MemberOf(wait.group, rank.rank);
    if (rank.state == Rank::State::kGone) {
      verdict.parties.push_back({Party::Kind::kGone, rank.pid, 0, rank.note, rank.rank});
      verdict.evidence = Evidence::kWeak;  // It may have done its part just before it left.
      return;
    }
    const Thread* issuer = member != nullptr ? FindThread(member->issuer_tid) : nullptr;
    const bool known = issuer != nullptr && !issuer->helper;
    const std::string note = member == nullptr ? "not in the group yet"
                             : wait.operation.sequence > 0 && look_.groups[wait.group].exact
                                 ? absl::StrCat(member->issued, " issued so far")
                                 : "";
    verdict.parties.push_back({Party::Kind::kThread, rank.pid, known ? issuer->tid : rank.pid, note, rank.rank});
    const bool only_thread = own_threads_.contains(rank.pid) && own_threads_.at(rank.pid) == 1;
    if (!known && !only_thread) verdict.evidence = Evidence::kWeak;
    if (member == nullptr) verdict.evidence = std::max(verdict.evidence, Evidence::kStrong);
  }

  static Verdict Unseen(const std::vector<int>& ranks) {
    return {{Kind::kUnseen}, {{Party::Kind::kOutside, 0, 0, FormatRanks(ranks) + ", not seen here"}}};
  }

  // Two ranks that each wait to receive may both have data on the way, so this is never certain at once.
  Verdict JudgeTransfer(const GroupWait& wait) const {
    Verdict verdict{.evidence = Evidence::kWeak};
    for (const int number : look_.groups[wait.group].ranks) {
      if (number == wait.rank || wait.operation.peer.value_or(number) != number) continue;
      const Rank rank = RankOf(wait.group, number);
      if (rank.state == Rank::State::kUnseen) return Unseen({number});
      if (rank.state == Rank::State::kLive && (IsCutOff(wait, number) || IsCutOff(wait, wait.rank))) {
        return {{Kind::kAgreed}};
      }
      Owe(wait, rank, verdict);
    }
    return verdict;
  }

  Verdict JudgeCollective(const GroupWait& wait) const {
    Verdict missing;
    Verdict stopped;
    std::vector<int> unseen;
    std::vector<int> ahead;
    std::vector<const Operation*> kinds;
    std::vector<std::vector<int>> camps;
    for (const int number : look_.groups[wait.group].ranks) {
      const Rank rank = RankOf(wait.group, number);
      const Member* member = MemberOf(wait.group, number);
      if (rank.state == Rank::State::kUnseen) {
        unseen.push_back(number);
        continue;
      }
      if (member == nullptr || member->issued < wait.operation.sequence) {
        Owe(wait, rank, missing);
        continue;
      }
      const Thread* main = FindThread(rank.pid);
      if (main != nullptr && main->state >= ThreadState::kStopped) Owe(wait, rank, stopped);
      if (wait.joining) continue;
      const auto operation = std::ranges::find(member->pending, wait.operation.sequence, &Operation::sequence);
      if (operation == member->pending.end()) {
        ahead.push_back(number);
        continue;
      }
      const size_t camp =
          std::ranges::find_if(kinds, [&](const Operation* kind) { return Match(*kind, *operation); }) - kinds.begin();
      if (camp == kinds.size()) kinds.push_back(&*operation);
      camps.resize(kinds.size());
      camps[camp].push_back(number);
    }

    const bool differs = camps.size() > 1;
    if (!differs && !missing.parties.empty()) return missing;
    if (!differs && !stopped.parties.empty()) return stopped;
    if (!differs && !unseen.empty()) return Unseen(unseen);
    const bool cut_off =
        std::ranges::any_of(look_.groups[wait.group].ranks, [&](int rank) { return IsCutOff(wait, rank); });
    if (!differs && (ahead.empty() || cut_off)) return {{Kind::kAgreed}};
    if (!ahead.empty()) camps.push_back(ahead);
    const bool certain = differs && look_.groups[wait.group].exact && missing.parties.empty() && unseen.empty();
    return {{differs ? Kind::kDiffers : Kind::kAhead, OutsideMajority(camps), certain}};
  }

  const Look& look_;
  absl::flat_hash_map<std::pair<std::string, int>, const Rank*> ranks_;
  absl::flat_hash_map<std::pair<int, int>, const Member*> members_;
  absl::flat_hash_map<int, const Thread*> threads_;
  absl::flat_hash_map<int, int> own_threads_;
  absl::flat_hash_set<std::pair<std::string, int>> cut_off_;
};

}  // namespace

LinkedLook::LinkedLook(Look captured) : look(std::move(captured)) {
  const Linker linker(look);
  // All ranks that wait in one collective get the same answer.
  std::map<std::tuple<int, int64_t, bool, int, std::optional<int>>, Verdict> verdicts;
  for (int index = 0; index < std::ssize(look.resources); ++index) {
    Resource& resource = look.resources[index];
    if (!resource.in_group) continue;
    const GroupWait& wait = *resource.in_group;
    const bool transfer = wait.operation.sequence == 0 && !wait.joining;
    const auto [slot, is_new] = verdicts.try_emplace(
        {wait.group, wait.operation.sequence, wait.joining, transfer ? wait.rank : 0, wait.operation.peer});
    if (is_new) slot->second = linker.Judge(wait);
    resource.parties = slot->second.parties;
    resource.needs_all = !transfer;
    resource.evidence = std::max(resource.evidence, slot->second.evidence);
    resource.basis = transfer ? "the transport's pending transfers" : "how far each rank has come in the group";
    standings[index] = slot->second.standing;
  }
}

}  // namespace torchbpf

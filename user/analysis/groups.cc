#include "analysis/groups.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "analysis/device_queues.h"
#include "analysis/network.h"
#include "analysis/operations.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

using Kind = Standing::Kind;

struct Verdict {
  Standing standing;
  std::vector<Party> parties;
  Evidence evidence = Evidence::kProven;
  bool all_issued = false;  // It is owed only by ranks that have yet to come back from issuing it.
};

class Linker {
 public:
  Linker(const Look& look, const DeviceQueues& devices) : look_(look), devices_(devices) {
    absl::flat_hash_set<int> unanswered;
    for (const Connection& connection : look.connections) {
      if (IsBroken(connection)) unanswered.insert({connection.pid, connection.peer_pid});
    }
    for (const Rank& rank : look.ranks) {
      ranks_[{rank.job, rank.rank}] = &rank;
      if (rank.pid != 0 && unanswered.contains(rank.pid)) cut_off_.emplace(rank.job, rank.rank);
    }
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

  // All ranks that wait in one collective get the same answer.
  const Verdict& Judge(const GroupWait& wait) {
    const bool transfer = IsTransfer(wait.operation);
    const auto [slot, is_new] = verdicts_.try_emplace(
        {wait.group, wait.operation.sequence, wait.joining, transfer ? wait.rank : -1, wait.operation.peer});
    Verdict& verdict = slot->second;
    if (!is_new) return verdict;
    verdict = transfer                                      ? JudgeTransfer(wait)
              : wait.operation.sequence > 0 || wait.joining ? JudgeCollective(wait)
                                                            : JudgeUncounted(wait);
    if (!look_.groups[wait.group].exact) verdict.evidence = std::max(verdict.evidence, Evidence::kWeak);
    return verdict;
  }

  // The candidate that explains the most. A thread inside NCCL is the end of the chain unless others hold it up.
  std::optional<GroupWait> Place(const DeviceWait& wait) {
    const std::vector<GroupWait> candidates = devices_.Candidates(wait);
    const auto doubt = [&](const GroupWait& candidate) {
      const Verdict& verdict = Judge(candidate);
      const Kind kind = wait.entering && verdict.all_issued ? Kind::kAgreed : verdict.standing.kind;
      return kind == Kind::kDiffers ? 0 : kind == Kind::kOwed ? 1 : kind == Kind::kUnseen ? 2 : kNothingWrong;
    };
    const auto best = std::ranges::min_element(candidates, {}, doubt);
    if (best == candidates.end() || (wait.entering && doubt(*best) == kNothingWrong)) return std::nullopt;
    return *best;
  }

 private:
  static constexpr int kNothingWrong = 3;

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
    const int entering = devices_.EnteringThreadOf(rank.pid);
    const Thread* issuer = FindThread(entering != 0 ? entering : member != nullptr ? member->issuer_tid : 0);
    const bool known = issuer != nullptr && (!issuer->helper || entering != 0);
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

  // Whether the peer's GPU is at the other half of a send or a receive.
  bool Answers(const GroupWait& wait, const Rank& peer) const {
    const auto answers = [&](const Operation& other) {
      return IsTransfer(other) && other.name != wait.operation.name && other.peer == wait.rank;
    };
    return devices_.WaiterOf(peer.pid) != 0 && devices_.EnteringThreadOf(peer.pid) == 0 &&
           std::ranges::any_of(devices_.LeadingTransfers(peer.pid), answers);
  }

  // With no counts to go by, the late ranks are those that do not wait for their GPU.
  Verdict JudgeUncounted(const GroupWait& wait) const {
    Verdict verdict{.evidence = Evidence::kWeak};
    std::vector<int> unseen;
    for (const int number : look_.groups[wait.group].ranks) {
      const Rank rank = RankOf(wait.group, number);
      if (rank.state == Rank::State::kUnseen) {
        unseen.push_back(number);
      } else if (devices_.WaiterOf(rank.pid) == 0 || devices_.EnteringThreadOf(rank.pid) != 0) {
        Owe(wait, rank, verdict);
      }
    }
    return !verdict.parties.empty() ? verdict : !unseen.empty() ? Unseen(unseen) : Verdict{{Kind::kAgreed}};
  }

  // What keeps a rank that has issued a collective from doing its part in it.
  void AddObstacle(const GroupWait& wait, const Rank& rank, const Member& member, Verdict& verdict) const {
    const Thread* main = FindThread(rank.pid);
    const bool stopped = main != nullptr && main->state >= ThreadState::kStopped;
    const bool on_device = look_.groups[wait.group].on_device;
    if (on_device && !stopped && devices_.QueuedBehind(rank.pid, wait.group, wait.operation.sequence)) {
      const int waiter = devices_.WaiterOf(rank.pid);
      verdict.parties.push_back({Party::Kind::kThread, rank.pid, waiter != 0 ? waiter : rank.pid,
                                 "its GPU has other work to finish first", rank.rank});
      verdict.evidence = Evidence::kWeak;
      verdict.all_issued = false;
    } else if (stopped ||
               (on_device && devices_.EnteringThreadOf(rank.pid) != 0 && member.issued == wait.operation.sequence)) {
      Owe(wait, rank, verdict);
    }
  }

  std::optional<Discrepancy> DiscrepancyIn(int index) const {
    const Group& group = look_.groups[index];
    const auto blocked = [&](const Member& member) { return devices_.WaiterOf(RankOf(index, member.rank).pid) != 0; };
    if (!group.on_device || group.uncounted) return std::nullopt;
    return CompareLaunches(group, std::ranges::all_of(group.members, blocked));
  }

  // Two ranks that each wait to receive may both have data on the way, so this is never certain at once.
  Verdict JudgeTransfer(const GroupWait& wait) const {
    Verdict verdict{.evidence = Evidence::kWeak};
    for (const int number : wait.operation.peer ? SharedList{*wait.operation.peer} : look_.groups[wait.group].ranks) {
      if (number == wait.rank) continue;
      const Rank rank = RankOf(wait.group, number);
      if (rank.state == Rank::State::kUnseen) {
        return IsCutOff(wait, wait.rank) ? Verdict{{Kind::kAgreed}} : Unseen({number});
      }
      if (rank.state == Rank::State::kLive &&
          (IsCutOff(wait, number) || IsCutOff(wait, wait.rank) || Answers(wait, rank))) {
        return {{Kind::kAgreed}};
      }
      Owe(wait, rank, verdict);
    }
    return verdict;
  }

  Verdict JudgeCollective(const GroupWait& wait) const {
    const Group& group = look_.groups[wait.group];
    Verdict missing;
    Verdict held{.all_issued = true};
    std::vector<int> unseen;
    std::vector<int> ahead;
    std::vector<const Operation*> kinds;
    std::vector<std::vector<int>> camps;
    for (const int number : group.ranks) {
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
      AddObstacle(wait, rank, *member, held);
      if (wait.joining) continue;
      const Operation* operation = FindOperation(*member, wait.operation.sequence, group.on_device);
      if (group.on_device && (operation == nullptr || operation->name == kSomeCollective)) continue;
      if (operation == nullptr) {
        ahead.push_back(number);
        continue;
      }
      const size_t camp =
          std::ranges::find_if(kinds, [&](const Operation* kind) { return Match(*kind, *operation); }) - kinds.begin();
      if (camp == kinds.size()) kinds.push_back(operation);
      camps.resize(kinds.size());
      camps[camp].push_back(number);
    }

    const bool differs = camps.size() > 1;
    if (std::optional<Discrepancy> counts = differs ? std::nullopt : DiscrepancyIn(wait.group)) {
      return {{Kind::kDiffers, std::move(counts->odd_ranks), false, std::move(counts->detail)}};
    }
    if (!differs && !missing.parties.empty()) return missing;
    held.all_issued = held.all_issued && unseen.empty();
    if (!differs && !held.parties.empty()) return held;
    const bool cut_off = std::ranges::any_of(group.ranks, [&](int rank) { return IsCutOff(wait, rank); });
    if (!differs && !unseen.empty() && !cut_off) return Unseen(unseen);
    if (!differs && (ahead.empty() || cut_off)) return {{Kind::kAgreed}};
    if (!ahead.empty()) camps.push_back(ahead);
    const bool certain = differs && group.exact && missing.parties.empty() && unseen.empty();
    return {{differs ? Kind::kDiffers : Kind::kAhead, OutsideMajority(camps), certain}};
  }

  const Look& look_;
  const DeviceQueues& devices_;
  std::map<std::tuple<int, int64_t, bool, int, std::optional<int>>, Verdict> verdicts_;
  absl::flat_hash_map<std::pair<absl::string_view, int>, const Rank*> ranks_;
  absl::flat_hash_map<std::pair<int, int>, const Member*> members_;
  absl::flat_hash_map<int, const Thread*> threads_;
  absl::flat_hash_map<int, int> own_threads_;
  absl::flat_hash_set<std::pair<absl::string_view, int>> cut_off_;
};

}  // namespace

LinkedLook::LinkedLook(Look captured) : look(std::move(captured)), shared(look.resources.size()) {
  const DeviceQueues devices(look);
  Linker linker(look, devices);
  absl::flat_hash_map<const Verdict*, int> first_with;
  for (int index = 0; index < std::ssize(look.resources); ++index) {
    Resource& resource = look.resources[index];
    if (resource.on_device && (resource.in_group = linker.Place(*resource.on_device))) {
      const Operation& operation = resource.in_group->operation;
      resource.kind = IsTransfer(operation) ? operation.name : "collective";
      resource.what = absl::StrCat(OperationName(operation), " on group ", look.groups[resource.in_group->group].name,
                                   OperationDetails(operation), ", in ", resource.on_device->call);
      resource.advice = "";
    }
    shared[index] = index;
    if (!resource.in_group) continue;
    const bool transfer = IsTransfer(resource.in_group->operation);
    const Verdict& verdict = linker.Judge(*resource.in_group);
    shared[index] = first_with.try_emplace(&verdict, index).first->second;
    resource.parties = shared[index] == index ? verdict.parties : std::vector<Party>();
    resource.needs_all = !transfer;
    resource.evidence = std::max(resource.evidence, verdict.evidence);
    resource.basis = transfer ? "the transport's pending transfers" : "how far each rank has come in the group";
    standings.try_emplace(shared[index], verdict.standing);
  }
}

}  // namespace torchbpf

#include "analysis/groups.h"

#include <algorithm>
#include <deque>
#include <functional>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "analysis/calls_of_waits.h"
#include "analysis/device_queues.h"
#include "analysis/network.h"
#include "analysis/operations.h"
#include "analysis/providers.h"
#include "base/id_map.h"
#include "base/rank_text.h"
#include "snapshot/rank_index.h"

namespace torchbpf {
namespace {

using Kind = OperationStatus::Kind;

struct Verdict {
  OperationStatus status;
  std::vector<Party> parties;
  Evidence evidence = Evidence::kProven;
  bool all_issued = false;  // It is owed only by ranks that have yet to come back from issuing it.
};

// A group that some of its ranks are destroying.
struct Teardown {
  absl::flat_hash_map<int, std::vector<int>> staying_on;  // By host: the live members that are not.
  Verdict if_none_stays;
};

class Linker {
 public:
  Linker(const Inspection& inspection, const DeviceQueues& devices)
      : inspection_(inspection), devices_(devices), ranks_(inspection.ranks) {
    absl::flat_hash_set<int> unanswered;
    for (const Connection& connection : inspection.connections) {
      if (IsBroken(connection)) unanswered.insert({connection.pid, connection.peer_pid});
    }
    for (const Rank& rank : inspection.ranks) {
      if (rank.pid != 0 && unanswered.contains(rank.pid)) cut_off_.emplace(rank.job.name(), rank.rank);
    }
    for (const Thread& thread : inspection.threads) {
      threads_[thread.tid] = &thread;
      if (!thread.library_thread && thread.runs_on == 0) own_threads_[thread.pid].push_back(&thread);
      const Resource* resource = thread.wait ? &inspection.resources[thread.wait->resource] : nullptr;
      if (resource != nullptr && resource->in_group && !thread.library_thread) {
        waiter_in_.try_emplace(resource->in_group->group, &thread);
      }
    }
    for (const Resource& resource : inspection.resources) {
      if (resource.in_group && resource.in_group->undelivered) {
        cut_off_.emplace(inspection.groups[resource.in_group->group].job.name(), resource.in_group->rank);
      }
    }
    FindHeldStages();
  }

  // All ranks that wait in one collective get the same answer.
  const Verdict& Judge(const GroupWait& wait) {
    const bool transfer = IsTransfer(wait.operation);
    const bool closing = wait.operation.kind == CollectiveKind::kDestroy;
    const auto [slot, is_new] =
        verdicts_.try_emplace({wait.group, wait.operation.sequence, wait.joining, transfer ? wait.rank : -1,
                               wait.operation.peer, closing ? HostOf(RankOf(wait.group, wait.rank)) : -1});
    Verdict& verdict = slot->second;
    if (!is_new) return verdict;
    verdict = transfer                                      ? JudgeTransfer(wait)
              : closing                                     ? JudgeClosing(wait)
              : wait.operation.sequence > 0 || wait.joining ? JudgeCollective(wait)
                                                            : JudgeUncounted(wait);
    if (!inspection_.groups[wait.group].exact) verdict.evidence = std::max(verdict.evidence, Evidence::kWeak);
    return verdict;
  }

  // The candidate that explains the most. A thread inside NCCL is the end of the chain unless others hold it up.
  std::optional<GroupWait> Place(const Resource& resource) {
    const DeviceWait& wait = *resource.on_device;
    if (resource.kind == WaitKind::kGpuDriver) return std::nullopt;
    if (resource.kind == WaitKind::kNcclDestroy) {
      if (devices_.IsHeldByGraphs(wait)) return std::nullopt;
      if (const std::optional<GroupWait> closing = devices_.Unrecorded(wait, CollectiveKind::kDestroy)) {
        return Judge(*closing).status.kind != Kind::kAgreed ? closing : std::nullopt;
      }
    }
    const std::vector<GroupWait> candidates = devices_.Candidates(wait);
    const auto doubt = [&](const GroupWait& candidate) {
      const Verdict& verdict = Judge(candidate);
      const Kind kind = wait.entering && verdict.all_issued ? Kind::kAgreed : verdict.status.kind;
      return kind == Kind::kDiffers ? 0 : kind == Kind::kOwed ? 1 : kind == Kind::kUnseen ? 2 : kNothingWrong;
    };
    const auto best = std::ranges::min_element(candidates, {}, doubt);
    const bool inside_nccl = resource.kind == WaitKind::kNcclCall;
    if (!wait.entering && (best == candidates.end() || (inside_nccl && doubt(*best) == kNothingWrong))) {
      std::optional<GroupWait> unrecorded = devices_.Unrecorded(wait, CollectiveKind::kAny);
      if (unrecorded && IsOwedByFew(*unrecorded, inside_nccl)) return unrecorded;
    }
    if (best == candidates.end() || (wait.entering && doubt(*best) == kNothingWrong)) return std::nullopt;
    return WithCall(*best);
  }

 private:
  static constexpr int kNothingWrong = 3;

  const Member* MemberOf(int group, int rank) const {
    const std::vector<Member>& members = inspection_.groups[group].members;
    // Most groups' ranks are evenly spaced, which spares a search that would miss the cache at each step.
    if (members.size() > 1 && members[1].rank > members[0].rank) {
      const size_t place = (int64_t{rank} - members[0].rank) / (int64_t{members[1].rank} - members[0].rank);
      const bool last_of_rank = place + 1 >= members.size() || members[place + 1].rank != rank;
      if (place < members.size() && members[place].rank == rank && last_of_rank) return &members[place];
    }
    const auto after = std::ranges::upper_bound(members, rank, {}, &Member::rank);
    return after != members.begin() && after[-1].rank == rank ? &after[-1] : nullptr;
  }

  // A GPU's queue does not have the calls, and the thread that waits for it may be anywhere.
  GroupWait WithCall(GroupWait wait) const {
    const Member* member = wait.operation.sequence > 0 ? MemberOf(wait.group, wait.rank) : nullptr;
    if (const Operation* known =
            member != nullptr ? FindOperation(*member, wait.operation.sequence, /*also_recent=*/true) : nullptr) {
      std::tie(wait.operation.called, wait.operation.site) = std::tie(known->called, known->site);
    }
    return wait;
  }

  Rank RankOf(int group, int rank) const {
    const Rank* found = ranks_.Find(inspection_.groups[group].job, rank);
    return found != nullptr ? *found : Rank{.rank = rank, .state = Rank::State::kUnseen};
  }

  int HostOf(const Rank& rank) const {
    return inspection_.origins && rank.pid != 0 ? inspection_.origins->ids.at(rank.pid).source : 0;
  }

  bool IsCutOff(const GroupWait& wait, int rank) const {
    return cut_off_.contains({inspection_.groups[wait.group].job.name(), rank});
  }

  const Thread* FindThread(int tid) const { return threads_.Get(tid); }

  // The outermost function of the user's that the thread runs, or null.
  static const Frame* RootOf(const Thread& thread) {
    if (!thread.stack) return nullptr;
    const auto root = std::find_if(thread.stack->rbegin(), thread.stack->rend(), std::mem_fn(&Frame::user));
    return root != thread.stack->rend() ? &*root : nullptr;
  }

  // With no history: the like of the thread that waits in another rank, the only one in the user's code, or the main
  // one.
  int LikelyIssuer(int group, int pid) const {
    const Thread* waiter = waiter_in_.contains(group) ? waiter_in_.at(group) : nullptr;
    const Frame* wanted = waiter != nullptr ? RootOf(*waiter) : nullptr;
    std::vector<const Thread*> own(own_threads_.Get(pid).begin(), own_threads_.Get(pid).end());
    std::erase_if(own, [](const Thread* thread) { return RootOf(*thread) == nullptr; });
    const auto alike = std::ranges::find_if(
        own, [&](const Thread* thread) { return wanted != nullptr && RootOf(*thread)->function == wanted->function; });
    // A main thread that is shutting down has left the user's code, but is still the one that should have come.
    const bool main_fits =
        std::ranges::count(own, pid, &Thread::tid) > 0 || (FindThread(pid) != nullptr && FindThread(pid)->task);
    if (waiter != nullptr && waiter->tid == waiter->pid && main_fits) return pid;
    return alike != own.end() ? (*alike)->tid : own.size() == 1 ? own[0]->tid : pid;
  }

  // Adds the thread that issues the rank's collectives.
  void Owe(const GroupWait& wait, const Rank& rank, Verdict& verdict) const {
    const Member* member = MemberOf(wait.group, rank.rank);
    const std::optional<int> number = rank.secondary && rank.pid != 0 ? std::nullopt : std::optional(rank.rank);
    if (rank.state == Rank::State::kGone) {
      verdict.parties.push_back({Party::Kind::kGone, rank.pid, 0, rank.note, number, "", rank.ending});
      verdict.evidence = Evidence::kWeak;  // It may have done its part just before it left.
      return;
    }
    const int entering = devices_.EnteringThreadOf(rank.pid);
    const Thread* issuer = FindThread(entering != 0 ? entering : member != nullptr ? member->issuer_tid : 0);
    const bool known = issuer != nullptr && (!issuer->library_thread || entering != 0);
    // NCCL lets no rank issue a collective before all have joined. A first one of no known kind may be the joining.
    const Group& group = inspection_.groups[wait.group];
    const bool all_joined = wait.operation.sequence > (wait.operation.kind == CollectiveKind::kAny ? 1 : 0);
    const bool left = member == nullptr && group.on_device && group.exact && all_joined;
    if (left) verdict.status.left.push_back(rank.rank);
    const std::string note = left                ? "no longer in the group"
                             : member == nullptr ? "not in the group yet"
                             : wait.operation.sequence > 0 && group.exact
                                 ? absl::StrCat(member->issued, " issued so far")
                                 : "";
    verdict.parties.push_back(
        {Party::Kind::kThread, rank.pid, known ? issuer->tid : LikelyIssuer(wait.group, rank.pid), note, number});
    const bool only_thread = own_threads_.Get(rank.pid).size() == 1;
    if (!known && !only_thread) verdict.evidence = Evidence::kWeak;
    if (member == nullptr) verdict.evidence = std::max(verdict.evidence, Evidence::kStrong);
  }

  static Verdict Unseen(const std::vector<int>& ranks) {
    return {{Kind::kUnseen}, {{Party::Kind::kOutside, 0, 0, FormatRanks(ranks) + ", not seen here"}}};
  }

  // Whether the peer's GPU is at the other half of a send or a receive.
  bool Answers(const Operation& transfer, const Rank& own, const Rank& peer) const {
    const auto answers = [&](const Operation& other) {
      return IsTransfer(other) && other.kind != transfer.kind && other.peer == own.rank;
    };
    // Two that are both inside NCCL are connecting to each other.
    const bool launched = devices_.EnteringThreadOf(peer.pid) == 0 || devices_.EnteringThreadOf(own.pid) != 0;
    return devices_.WaiterOf(peer.pid) != 0 && launched &&
           std::ranges::any_of(devices_.LeadingTransfers(peer.pid), answers);
  }

  // A stage of a pipeline queues its receives behind its sends, so one unanswered transfer holds up every stage before.
  void FindHeldStages() {
    absl::flat_hash_map<int, std::vector<int>> answered;  // By pid: whose transfers it answers.
    std::deque<int> held;
    for (const Rank& rank : inspection_.ranks) {
      if (devices_.WaiterOf(rank.pid) == 0) continue;
      for (const Operation& transfer : devices_.LeadingTransfers(rank.pid)) {
        const Rank* peer = transfer.peer ? ranks_.Find(rank.job, *transfer.peer) : nullptr;
        if (peer == nullptr) continue;
        if (Answers(transfer, rank, *peer)) {
          answered[peer->pid].push_back(rank.pid);
        } else if (hops_.try_emplace(rank.pid, 0).second) {
          held.push_back(rank.pid);
        }
      }
    }
    for (; !held.empty(); held.pop_front()) {
      const int hops = hops_.at(held.front()) + 1;
      for (const int pid : answered[held.front()]) {
        if (hops_.try_emplace(pid, hops).second) held.push_back(pid);
      }
    }
  }

  bool IsHeldBefore(const Rank& peer, const Rank& own) const {
    return hops_.contains(peer.pid) && hops_.contains(own.pid) && hops_.at(peer.pid) < hops_.at(own.pid);
  }

  // With no counts to go by, the late ranks are those that do not wait for their GPU.
  Verdict JudgeUncounted(const GroupWait& wait) const {
    Verdict verdict{.evidence = Evidence::kWeak};
    std::vector<int> unseen;
    for (const int number : inspection_.groups[wait.group].ranks) {
      const Rank rank = RankOf(wait.group, number);
      if (rank.state == Rank::State::kUnseen) {
        unseen.push_back(number);
      } else if (devices_.WaiterOf(rank.pid) == 0 || devices_.EnteringThreadOf(rank.pid) != 0) {
        Owe(wait, rank, verdict);
      }
    }
    return !verdict.parties.empty() ? verdict : !unseen.empty() ? Unseen(unseen) : Verdict{{Kind::kAgreed}};
  }

  // Kernels can wait for other GPUs with no record of it, as those of symmetric memory and custom all-reduces do. One
  // rank alone may just as well run a long kernel, but hardly most of them. A call into NCCL leaves no such doubt.
  bool IsOwedByFew(const GroupWait& wait, bool inside_nccl) {
    const Verdict& verdict = Judge(wait);
    if (verdict.status.kind != Kind::kOwed) return false;
    const auto [waiting, is_new] = unexplained_.try_emplace(wait.group);
    if (is_new) {
      waiting->second = std::ranges::count_if(inspection_.groups[wait.group].ranks, [&](int rank) {
        return devices_.WaitsUnexplained(RankOf(wait.group, rank).pid);
      });
    }
    return inside_nccl || waiting->second >= std::max<size_t>(2, verdict.parties.size());
  }

  const Teardown& TeardownOf(int group) {
    const auto [slot, is_new] = teardowns_.try_emplace(group);
    Teardown& teardown = slot->second;
    if (!is_new) return teardown;
    std::vector<int> unseen;
    for (const int number : inspection_.groups[group].ranks) {
      const Rank rank = RankOf(group, number);
      if (rank.state == Rank::State::kUnseen) unseen.push_back(number);
      if (rank.state == Rank::State::kLive && MemberOf(group, number) != nullptr && !devices_.IsClosing(rank.pid)) {
        teardown.staying_on[HostOf(rank)].push_back(number);
      }
    }
    teardown.if_none_stays = unseen.empty() ? Verdict{{Kind::kAgreed}} : Unseen(unseen);
    return teardown;
  }

  // NCCL's proxy thread lives until the other ranks of its host have disconnected, or have ended.
  Verdict JudgeClosing(const GroupWait& wait) {
    const Teardown& teardown = TeardownOf(wait.group);
    const auto staying = teardown.staying_on.find(HostOf(RankOf(wait.group, wait.rank)));
    if (staying == teardown.staying_on.end()) return teardown.if_none_stays;
    Verdict verdict{.evidence = Evidence::kWeak};
    for (const int number : staying->second) Owe(wait, RankOf(wait.group, number), verdict);
    return verdict;
  }

  // What keeps a rank that has issued a collective from doing its part in it.
  void AddObstacle(const GroupWait& wait, const Rank& rank, const Member& member, Verdict& verdict) const {
    const Thread* main = FindThread(rank.pid);
    const bool stopped = main != nullptr && main->state >= ThreadState::kStopped;
    const bool on_device = inspection_.groups[wait.group].on_device;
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
    const Group& group = inspection_.groups[index];
    const auto blocked = [&](const Member& member) { return devices_.WaiterOf(RankOf(index, member.rank).pid) != 0; };
    if (!group.on_device || group.uncounted) return std::nullopt;
    return CompareLaunches(group, std::ranges::all_of(group.members, blocked));
  }

  // Two ranks that each wait to receive may both have data on the way, so this is never certain at once.
  Verdict JudgeTransfer(const GroupWait& wait) const {
    Verdict verdict{.evidence = Evidence::kWeak};
    for (const int number :
         wait.operation.peer ? SharedList{*wait.operation.peer} : inspection_.groups[wait.group].ranks) {
      if (number == wait.rank) continue;
      const Rank rank = RankOf(wait.group, number);
      if (rank.state == Rank::State::kUnseen) {
        return IsCutOff(wait, wait.rank) ? Verdict{{Kind::kAgreed}} : Unseen({number});
      }
      const Rank own = RankOf(wait.group, wait.rank);
      const bool answers = rank.state == Rank::State::kLive && Answers(wait.operation, own, rank);
      const bool cut_off = rank.state == Rank::State::kLive && (IsCutOff(wait, number) || IsCutOff(wait, wait.rank));
      if (cut_off || (answers && !IsHeldBefore(rank, own))) return {{Kind::kAgreed}};
      Owe(wait, rank, verdict);
      if (answers) {
        verdict.parties.back().tid = devices_.WaiterOf(rank.pid);
        verdict.parties.back().note = "its GPU has other work to finish first";
      }
    }
    return verdict;
  }

  // On a GPU, small collectives finish even if they differ. The ranks are then out of step, and hang somewhere later.
  // That does not explain why a rank is `late` which was in step with others that have come.
  std::optional<OperationStatus> EarlierDifference(const GroupWait& wait, const std::vector<Party>& late) const {
    const Group& group = inspection_.groups[wait.group];
    const int64_t sequence = group.on_device && group.exact ? FirstDifference(group) : 0;
    if (sequence == 0 || sequence >= wait.operation.sequence) return std::nullopt;
    const std::vector<Camp> camps = CampsAt(group, sequence);
    std::set<int> late_ranks;
    for (const Party& party : late) late_ranks.insert(party.rank.value_or(-1));
    const auto is_late = [&](int rank) { return late_ranks.contains(rank); };
    const auto stays_together = [&](const Camp& camp) {
      return std::ranges::all_of(camp.ranks, is_late) || std::ranges::none_of(camp.ranks, is_late);
    };
    if (camps.size() < 2 || !std::ranges::all_of(camps, stays_together)) return std::nullopt;
    return OperationStatus{.kind = Kind::kDiffers, .odd_ranks = OutsideMajority(camps), .differs_at = sequence};
  }

  // A rank that has finished the collective on which others differ counts with those that made its call. Without a
  // record of that, it is one with a root, as no other kind can finish on only some ranks.
  static bool JoinCamp(const Member& member, const GroupWait& wait, std::vector<Camp>& camps) {
    const auto has_root = [](const Camp& camp) { return HasRoot(*camp.operation); };
    const Operation* made = FindOperation(member, wait.operation.sequence, /*also_recent=*/true);
    if (made == nullptr && std::ranges::count_if(camps, has_root) == 1) {
      made = std::ranges::find_if(camps, has_root)->operation;
    }
    if (made != nullptr) AddToCamp(*made, member.rank, camps);
    return made != nullptr;
  }

  Verdict JudgeCollective(const GroupWait& wait) const {
    const Group& group = inspection_.groups[wait.group];
    Verdict missing;
    Verdict held{.all_issued = true};
    std::vector<int> unseen;
    std::vector<int> ahead;
    std::vector<Camp> camps;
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
      if (member->counts_transfers && member->pending.empty() && devices_.WaiterOf(rank.pid) == 0) {
        Owe(wait, rank, missing);
        missing.parties.back().note = "";
        missing.evidence = Evidence::kWeak;
        continue;
      }
      AddObstacle(wait, rank, *member, held);
      if (wait.joining) continue;
      const Operation* operation = FindOperation(*member, wait.operation.sequence, group.on_device);
      if (group.on_device && (operation == nullptr || operation->kind == CollectiveKind::kAny)) continue;
      if (operation == nullptr) {
        ahead.push_back(number);
        continue;
      }
      AddToCamp(*operation, number, camps);
    }

    const bool differs = camps.size() > 1;
    if (differs) std::erase_if(ahead, [&](int number) { return JoinCamp(*MemberOf(wait.group, number), wait, camps); });
    const bool certain = differs && group.exact && missing.parties.empty() && unseen.empty();
    if (std::optional<OperationStatus> earlier =
            EarlierDifference(wait, differs ? std::vector<Party>() : missing.parties)) {
      earlier->certain = certain;
      return {*std::move(earlier)};
    }
    if (std::optional<Discrepancy> counts = differs ? std::nullopt : DiscrepancyIn(wait.group)) {
      return {{Kind::kDiffers, std::move(counts->odd_ranks), false, std::move(counts->detail)}};
    }
    // Where nothing is counted, ranks in different calls may just be at different points behind the late one.
    if ((!differs || (group.uncounted && !group.on_device)) && !missing.parties.empty()) return missing;
    if (group.uncounted && !group.on_device && differs && !unseen.empty()) return Unseen(unseen);
    held.all_issued = held.all_issued && unseen.empty();
    if (!differs && !held.parties.empty()) return held;
    const bool cut_off = std::ranges::any_of(group.ranks, [&](int rank) { return IsCutOff(wait, rank); });
    if (!differs && !unseen.empty() && !cut_off) return Unseen(unseen);
    if (!differs && (ahead.empty() || cut_off)) return {{Kind::kAgreed}};
    if (!ahead.empty()) camps.push_back({nullptr, ahead});
    return {{differs ? Kind::kDiffers : Kind::kAhead, OutsideMajority(camps), certain}};
  }

  const Inspection& inspection_;
  const DeviceQueues& devices_;
  std::map<std::tuple<int, int64_t, bool, int, std::optional<int>, int>, Verdict> verdicts_;
  RankIndex ranks_;
  IdMap<const Thread*> threads_;
  IdMap<absl::InlinedVector<const Thread*, 2>> own_threads_;  // By pid.
  absl::flat_hash_map<int, const Thread*> waiter_in_;         // By group.
  absl::flat_hash_set<std::pair<absl::string_view, int>> cut_off_;
  absl::flat_hash_map<int, Teardown> teardowns_;  // By group.
  absl::flat_hash_map<int, int> hops_;            // By pid: how many ranks lie between it and an unanswered transfer.
  absl::flat_hash_map<int, size_t> unexplained_;  // By group: how many of its ranks wait for no known operation.
};

// For a destroy that waits for no other rank.
void ExplainDestroy(const DeviceQueues& devices, Resource& resource) {
  if (devices.IsHeldByGraphs(*resource.on_device)) {
    resource.what = "the CUDA graphs that captured the group to be deleted";
    resource.advice = {"graphs_hold_group"};
  } else if (!devices.KnowsOfGraphs(*resource.on_device)) {
    resource.advice = {"graphs_may_hold_group"};
  }
}

}  // namespace

LinkedInspection::LinkedInspection(Inspection captured)
    : inspection(std::move(captured)), shared(inspection.resources.size()) {
  for (Group& group : inspection.groups) {
    if (!std::ranges::is_sorted(group.members, {}, &Member::rank)) {
      std::ranges::stable_sort(group.members, {}, &Member::rank);
    }
  }
  JoinProviders(inspection);
  NameCallsOfWaits(inspection);
  const DeviceQueues devices(inspection);
  Linker linker(inspection, devices);
  absl::flat_hash_map<const Verdict*, int> first_with;
  // The ranks of a job that do not come back from NCCL, with no one to wait for, are one finding.
  std::map<std::pair<StoreId, std::string>, int> first_in_nccl;
  absl::flat_hash_set<SharedString> words;  // Most ranks wait for the same.
  const SharedString by_transfers = "the transport's pending transfers";
  const SharedString by_counts = "how far each rank has come in the group";
  for (int index = 0; index < std::ssize(inspection.resources); ++index) {
    Resource& resource = inspection.resources[index];
    if (resource.on_device && (resource.in_group = linker.Place(resource))) {
      const Operation& operation = resource.in_group->operation;
      const std::string& group = inspection.groups[resource.in_group->group].name;
      if (operation.kind == CollectiveKind::kDestroy) {
        resource.what = absl::StrCat("the other ranks of its host to destroy group ", group);
      } else {
        resource.kind = operation.kind.row().wait;
        resource.what = absl::StrCat(OperationName(operation), " on group ", group, OperationDetails(operation),
                                     resource.on_device->call.empty() ? "" : ", in ", resource.on_device->call);
      }
      resource.what = *words.insert(resource.what).first;
      resource.advice = {};
    }
    shared[index] = index;
    if (resource.on_device && !resource.in_group &&
        resource.kind.IsOneOf({WaitKind::kNcclDestroy, WaitKind::kNcclCall})) {
      const bool destroys = resource.kind == WaitKind::kNcclDestroy;
      if (destroys) ExplainDestroy(devices, resource);
      if (const int group = devices.AnyGroupOf(resource.on_device->pid); group >= 0) {
        shared[index] = first_in_nccl.try_emplace({inspection.groups[group].job, destroys ? resource.what : ""}, index)
                            .first->second;
      }
    }
    if (!resource.in_group) continue;
    const bool transfer = IsTransfer(resource.in_group->operation);
    const Verdict& verdict = linker.Judge(*resource.in_group);
    shared[index] = first_with.try_emplace(&verdict, index).first->second;
    resource.parties = shared[index] == index ? verdict.parties : std::vector<Party>();
    resource.needs_all = !transfer;
    resource.evidence = std::max(resource.evidence, verdict.evidence);
    resource.basis = transfer ? by_transfers : by_counts;
    statuses.try_emplace(shared[index], verdict.status);
  }
}

}  // namespace torchbpf

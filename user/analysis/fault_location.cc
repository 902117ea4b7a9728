#include "analysis/fault_location.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/container/btree_map.h"
#include "absl/container/btree_set.h"
#include "absl/strings/strip.h"
#include "analysis/proxy_counters.h"
#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLinksExplained = 2;

using Pids = absl::btree_set<int>;

// A communicator, with the process of each of its ranks.
struct Shared {
  CommunicatorViews views;
  absl::btree_map<int, int> pids;
  bool moves = false;  // Its counters have changed between the two inspections.
};

class Locator {
 public:
  explicit Locator(const InspectionIndex& job) : job_(job) {}

  FaultLocation Locate(const std::vector<int>& threads, const std::vector<int>& unfinished, bool calls_agree) && {
    ListCommunicators(threads);
    for (const auto& [id, shared] : communicators_) AddLinks(shared);
    if (!found_.links.empty()) return std::move(found_);
    const Pids behind(unfinished.begin(), unfinished.end());
    Pids pids = ByCounters(threads, behind);
    if (pids.empty() && calls_agree) pids = ByBeingLast(threads, behind);
    if (pids.size() != 1) pids = ByKernelLog(pids.empty() ? behind : pids, pids);
    found_.pids.assign(pids.begin(), pids.end());
    return std::move(found_);
  }

 private:
  std::string Name(int pid) const {
    const std::optional<int> rank = job_.RankOf(pid);
    return rank ? FormatRanks({*rank}) : absl::StrCat("pid ", job_.inspection().HostId(pid));
  }

  const GroupWait& WaitOf(int index) const { return *job_.Awaited(index)->in_group; }

  void ListCommunicators(const std::vector<int>& threads) {
    absl::flat_hash_map<absl::string_view, Shared*> by_id;  // Only those that have a proxy's counters on some rank.
    for (const Device& device : job_.inspection().devices) {
      for (const Communicator& own : device.communicators) {
        if (own.proxy) by_id.try_emplace(own.id);
      }
    }
    if (by_id.empty()) return;
    const auto find = [&](const Communicator& own) { return by_id.contains(own.id) ? by_id.at(own.id) : nullptr; };
    for (const int index : threads) {
      const Device* device = job_.FindDevice(job_.thread(index).pid);
      if (device == nullptr) continue;
      for (const Communicator& own : device->communicators) {
        if (by_id.contains(own.id) && find(own) == nullptr) by_id[own.id] = &communicators_[own.id];
      }
    }
    for (const Device& device : job_.inspection().devices) {
      for (const Communicator& own : device.communicators) {
        Shared* shared = find(own);
        if (shared == nullptr) continue;
        shared->views.insert_or_assign(shared->views.end(), own.rank, &own);
        shared->pids.insert_or_assign(shared->pids.end(), own.rank, device.pid);
      }
    }
    for (const Device& device : job_.devices_before()) {
      for (const Communicator& before : device.communicators) {
        Shared* shared = before.proxy ? find(before) : nullptr;
        if (shared == nullptr || !shared->views.contains(before.rank)) continue;
        shared->moves = shared->moves || before.proxy != shared->views[before.rank]->proxy;
      }
    }
    std::erase_if(communicators_, [](const auto& entry) { return entry.second.moves; });
  }

  void AddLinks(const Shared& shared) {
    for (const Undelivered& lost : FindUndelivered(shared.views)) {
      const std::pair link(shared.pids.at(lost.from), shared.pids.at(lost.to));
      if (!seen_links_.insert(link).second) continue;
      found_.links.push_back(link);
      if (found_.why.size() == kMaxLinksExplained) continue;
      found_.why.push_back(absl::StrCat("On NCCL's channel ", lost.channel, ", ", Name(link.first), " has ",
                                        Count(lost.sent, "step"), " of data for ", Name(link.second),
                                        ", which has received ", lost.received, " and waits for the next"));
    }
  }

  static bool AnyActive(const Communicator& view, bool pairs) {
    return view.proxy && std::ranges::any_of(view.proxy->operations, [&](const ProxyOperation& end) {
             return end.active() && (end.pattern == ProxyPattern::kPair) == pairs;
           });
  }

  // NCCL does these as sends and receives.
  static bool UsesPairs(const Operation& operation, const Shared& shared) {
    using enum CollectiveKind;
    const auto in_collective = [](const auto& view) { return AnyActive(*view.second, /*pairs=*/false); };
    return operation.kind == kAny ? std::ranges::none_of(shared.views, in_collective)
                                  : operation.kind.IsOneOf({kSend, kRecv, kAllToAll, kGather, kScatter});
  }

  // The communicators of the awaited groups, each with whether it is awaited for sends and receives.
  std::map<std::string, bool> Awaited(const std::vector<int>& threads) const {
    std::map<std::string, bool> awaited;
    if (communicators_.empty()) return awaited;
    for (const int index : threads) {
      const Device* device = job_.FindDevice(job_.thread(index).pid);
      if (device == nullptr) continue;
      const std::string& group = job_.inspection().groups[WaitOf(index).group].name;
      // Where no one keeps track of what has finished, the GPU may as well be in any other.
      const bool order_known = std::ranges::any_of(device->queue, &Queued::unfinished);
      for (const Communicator& own : device->communicators) {
        if (order_known && own.group != group) continue;
        if (awaited.contains(own.id) || !communicators_.contains(own.id)) continue;
        const Operation any{.kind = CollectiveKind::kAny};
        awaited[own.id] = UsesPairs(order_known ? WaitOf(index).operation : any, communicators_.at(own.id));
      }
    }
    return awaited;
  }

  // What is queued behind a stuck operation lags too. So a GPU that does all it can in one communicator is excused in
  // the others, and one fault has to explain all that remains.
  Pids ByCounters(const std::vector<int>& threads, const Pids& behind) {
    std::vector<std::pair<const Shared*, Lag>> lags;
    Pids excused;
    for (const auto& [id, pairs] : Awaited(threads)) {
      const Shared& shared = communicators_.at(id);
      std::set<int> suspects;
      for (Lag& lag : FindLags(shared.views, pairs)) {
        suspects.insert(lag.ranks.begin(), lag.ranks.end());
        lags.emplace_back(&shared, std::move(lag));
      }
      const auto is_active = [&, pairs = pairs](const auto& view) { return AnyActive(*view.second, pairs); };
      for (const auto& view : shared.views) {
        if (!suspects.contains(view.first) && (pairs ? is_active(view) : !suspects.empty() || is_active(view))) {
          excused.insert(shared.pids.at(view.first));
        }
      }
    }
    std::map<int, size_t> votes;
    std::set<std::pair<const Shared*, int>> hosts;
    std::vector<std::string> why;
    for (const auto& [shared, lag] : lags) {
      bool counts = false;
      for (const int rank : lag.ranks) {
        if (excused.contains(shared->pids.at(rank))) continue;
        counts = true;
        ++votes[shared->pids.at(rank)];
        hosts.emplace(shared, shared->views.at(rank)->host);
      }
      if (counts) why.push_back(Explain(*shared, lag));
    }
    Pids pids;
    for (const auto& [pid, count] : votes) {
      if (count == why.size()) pids.insert(pid);
    }
    // A rank that is held up by its neighbour on one channel cannot begin the next kernel on any.
    if (pids.empty() && hosts.size() == 1) {
      for (const auto& [pid, count] : votes) pids.insert(pid);
    }
    if (std::ranges::any_of(pids, [&](int pid) { return behind.contains(pid); })) {
      absl::erase_if(pids, [&](int pid) { return !behind.contains(pid); });
    }
    if (!pids.empty()) found_.why = {why[0], "The network has delivered all that was sent"};
    if (pids.empty() && !why.empty()) {
      found_.why = {"The GPUs of several hosts are behind what the network has delivered"};
    }
    return pids;
  }

  std::string Explain(const Shared& shared, const Lag& lag) const {
    return absl::StrCat("On NCCL's channel ", lag.channel, ", ", Name(shared.pids.at(lag.rank)), "'s GPU has ",
                        lag.sends ? "sent " : "taken ", Count(lag.done, "step"), " of data ",
                        lag.sends ? "to " : "from ", Name(shared.pids.at(lag.peer)), ", where ", lag.possible,
                        " were possible");
  }

  // The others have finished the collective, and no link could be keeping anything from this one.
  Pids ByBeingLast(const std::vector<int>& threads, const Pids& behind) {
    if (behind.size() != 1) return {};
    const int pid = *behind.begin();
    const int index = *std::ranges::find_if(threads, [&](int one) { return job_.thread(one).pid == pid; });
    const Group& group = job_.inspection().groups[WaitOf(index).group];
    const Device* device = job_.FindDevice(pid);
    const int64_t sequence = WaitOf(index).operation.sequence;
    const auto has_finished = [&](const Member& member) {
      return !member.completion_unknown && std::ranges::count(member.pending, sequence, &Operation::sequence) == 0;
    };
    const auto needs_no_link = [&](const Communicator& own) {
      const auto receives = [&](const ProxyOperation& end) {
        return !end.sends && end.network < end.steps && end.gpu == end.network;
      };
      return own.group == group.name && (own.hosts == 1 || (own.proxy && own.error.empty() && !own.proxy->gave_up &&
                                                            std::ranges::none_of(own.proxy->operations, receives)));
    };
    const auto finished = static_cast<size_t>(std::ranges::count_if(group.members, has_finished));
    if (sequence == 0 || finished == 0 || finished + 1 != group.ranks.size() || device == nullptr ||
        std::ranges::none_of(device->communicators, needs_no_link)) {
      return {};
    }
    found_.why = {absl::StrCat("Every rank but ", Name(pid), " has finished ", OperationName(WaitOf(index).operation))};
    return behind;
  }

  // The one of `candidates` whose GPU has had a fault, or else `otherwise`.
  Pids ByKernelLog(const Pids& candidates, const Pids& otherwise) {
    Pids pids;
    for (const HostEvent& event : job_.inspection().host_events) {
      if (event.kind != "xid") continue;
      std::ranges::copy_if(candidates, std::inserter(pids, pids.end()),
                           [&](int pid) { return IsAboutGpuOf(job_, event, pid); });
    }
    if (pids.size() != 1) return otherwise;
    found_.why.push_back(absl::StrCat("The kernel has logged an Xid error for ", Name(*pids.begin()),
                                      "'s GPU since the job began, and none for the others"));
    return pids;
  }

  const InspectionIndex& job_;
  std::map<std::string, Shared> communicators_;  // Those of the waiting ranks that are at rest, by id.
  std::set<std::pair<int, int>> seen_links_;
  FaultLocation found_;
};

}  // namespace

FaultLocation LocateFault(const InspectionIndex& job, const std::vector<int>& threads,
                          const std::vector<int>& unfinished, bool calls_agree) {
  return Locator(job).Locate(threads, unfinished, calls_agree);
}

// NVIDIA's driver leaves out the function, as in "PCI:0000:19:00", and Intel's IOMMU the domain, as in "[19:00.0]".
bool IsAboutGpuOf(const InspectionIndex& job, const HostEvent& event, int pid) {
  const Device* device = job.FindDevice(pid);
  if (device == nullptr || device->bus_id.empty() || event.host != job.HostOf(pid)) return false;
  return ContainsAny(event.text, {absl::StripSuffix(device->bus_id, ".0"),
                                  absl::StrCat("[", absl::StripPrefix(device->bus_id, "0000:"), "]")});
}

}  // namespace torchbpf

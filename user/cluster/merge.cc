#include "cluster/merge.h"

#include <algorithm>
#include <set>

#include "absl/strings/str_cat.h"
#include "analysis/network.h"
#include "base/host_list.h"
#include "base/text.h"
#include "cluster/duplicate_jobs.h"
#include "cluster/job_names.h"
#include "cluster/stale_ranks.h"
#include "cluster/unjoined_ranks.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

// Gives each pid and tid of each snapshot a number of its own. 0 stays 0.
class Ids {
 public:
  explicit Ids(const std::vector<Snapshot>& snapshots) : by_snapshot_(snapshots.size()) {
    std::set<std::string> hosts;
    for (const Snapshot& snapshot : snapshots) {
      origins_.sources.push_back({snapshot.host, snapshot.inspections[1].time_ns - snapshot.inspections[0].time_ns});
      hosts.insert(snapshot.host);
    }
    origins_.hosts.assign(hosts.begin(), hosts.end());
    origins_.ids.emplace_back();
  }

  int Of(int snapshot, int id) {
    if (id == 0) return 0;
    const auto [slot, is_new] = by_snapshot_[snapshot].try_emplace(id, origins_.ids.size());
    if (is_new) origins_.ids.push_back({snapshot, id});
    return slot->second;
  }

  Origins origins() && { return std::move(origins_); }

 private:
  std::vector<absl::flat_hash_map<int, int>> by_snapshot_;
  Origins origins_;
};

// Builds one merged inspection.
class Joiner {
 public:
  Joiner(Ids& ids, const JobNames& names, const ConnectionEnds& all_ends, bool any_broken)
      : ids_(ids), names_(names), all_ends_(all_ends), any_broken_(any_broken) {}

  // `which` of each snapshot's two inspections will be added.
  void Reserve(const std::vector<Snapshot>& snapshots, size_t which) {
    const auto reserve = [&](auto list) {
      size_t size = 0;
      for (const Snapshot& snapshot : snapshots) size += (snapshot.inspections[which].*list).size();
      (inspection_.*list).reserve(size);
    };
    std::apply([&](auto... lists) { (reserve(lists), ...); },
               std::tuple(&Inspection::processes, &Inspection::threads, &Inspection::resources, &Inspection::ranks,
                          &Inspection::devices));
  }

  // Takes all but the connections out of `part`. `connections` are those of the snapshot's last inspection.
  void Add(int snapshot, const std::string& host, Inspection& part, const std::vector<Connection>& connections) {
    snapshot_ = snapshot;
    inspection_.folded_threads += part.folded_threads;
    for (Process& process : std::exchange(part.processes, {})) {
      Renumber(process.pid, process.parent_pid);
      inspection_.processes.push_back(std::move(process));
    }
    const std::vector<int> groups = AddGroups(std::exchange(part.groups, {}));
    for (Rank& rank : std::exchange(part.ranks, {})) AddRank(std::move(rank));
    for (Thread& thread : std::exchange(part.threads, {})) {
      Renumber(thread.pid, thread.tid, thread.runs_on);
      if (thread.wait) thread.wait->resource += static_cast<int>(inspection_.resources.size());
      for (Provision& provision : thread.provides) KeepToHost(provision.key);
      inspection_.threads.push_back(std::move(thread));
    }
    for (Resource& resource : std::exchange(part.resources, {})) {
      if (resource.in_group) resource.in_group->group = groups[resource.in_group->group];
      if (resource.on_device) Renumber(resource.on_device->pid);
      FollowConnections(resource, connections);
      for (Key& key : resource.needs) KeepToHost(key);
      inspection_.resources.push_back(std::move(resource));
    }
    for (Device& device : std::exchange(part.devices, {})) {
      Renumber(device.pid);
      for (Queued& queued : device.queue) queued.group = groups[queued.group];
      inspection_.devices.push_back(std::move(device));
    }
    for (Timeline& timeline : std::exchange(part.timelines, {})) {
      Renumber(timeline.pid, timeline.tid);
      for (Occupation& occupation : timeline.occupations) Renumber(occupation.end_pid, occupation.end_tid);
      inspection_.timelines.push_back(std::move(timeline));
    }
    for (Connection connection : connections) {
      const std::vector<ConnectionEnds::End>& ends = all_ends_.FarEndsOf(connection);
      const bool leads_elsewhere = ends.empty() && connection.use == Connection::Use::kRanks;
      // Beside a broken link, it helps to know whose each address is, and how the store is reached.
      const bool contrasts = any_broken_ && (addresses_.insert(AddressOf(connection.local)).second ||
                                             connection.use == Connection::Use::kStore);
      if (!connection.unanswered && !leads_elsewhere && !contrasts) continue;
      if (!ends.empty()) connection.peer_pid = ids_.Of(ends[0].snapshot, ends[0].connection->pid);
      Renumber(connection.pid);
      inspection_.connections.push_back(std::move(connection));
    }
    std::ranges::move(part.host_events, std::back_inserter(inspection_.host_events));
    for (Gap& gap : part.gaps) {
      gap.host = host;
      if (gap.code != GapCode::kRankUnseen) inspection_.gaps.push_back(std::move(gap));
    }
  }

  Inspection Finish() && {
    for (Group& group : inspection_.groups) {
      std::ranges::stable_sort(group.members, {}, &Member::rank);
      if (group.guessed) SettleGuess(group);
    }
    return std::move(inspection_);
  }

 private:
  template <typename... Numbers>
  void Renumber(Numbers&... ids) {
    ((ids = ids_.Of(snapshot_, ids)), ...);
  }

  void KeepToHost(Key& key) const {
    if (!key.on_any_host) absl::StrAppend(&key.name, " ", snapshot_);
  }

  StoreId NameOfJob(const StoreId& store) const {
    const auto found = names_[snapshot_].find(store);
    return found != names_[snapshot_].end() ? found->second
                                            : StoreId(StoreKind::kOther, absl::StrCat(snapshot_, " ", store.name()));
  }

  // The same number for equal lists. Most are copies of one, which spares comparing them.
  size_t NumberOf(const SharedList<int>& ranks) {
    const auto [slot, is_new] = known_lists_.try_emplace(ranks.begin(), ranks, 0);
    if (is_new) slot->second.second = lists_.try_emplace({ranks.begin(), ranks.end()}, lists_.size() + 1).first->second;
    return slot->second.second;
  }

  // Returns each one's new index.
  std::vector<int> AddGroups(std::vector<Group> groups) {
    std::vector<int> indices;
    for (Group& group : groups) {
      group.job = NameOfJob(group.job);
      for (Member& member : group.members) {
        Renumber(member.issuer_tid);
        holders_[{group.job, member.rank}] = snapshot_;
      }
      const auto [slot, is_new] = groups_.try_emplace(
          {group.job, group.name, group.layer, group.guessed ? 0 : NumberOf(group.ranks)}, inspection_.groups.size());
      indices.push_back(slot->second);
      if (is_new) {
        inspection_.groups.push_back(std::move(group));
        continue;
      }
      Group& whole = inspection_.groups[slot->second];
      whole.exact = whole.exact && group.exact;
      whole.on_device = whole.on_device || group.on_device;
      whole.uncounted = whole.uncounted || group.uncounted;
      std::ranges::move(group.members, std::back_inserter(whole.members));
    }
    return indices;
  }

  // A rank that is in a group is surely there. Any other record is one host's inference.
  void AddRank(Rank rank) {
    if (rank.state == Rank::State::kUnseen) return;
    rank.job = NameOfJob(rank.job);
    Renumber(rank.pid);
    const auto holder = holders_.find({rank.job, rank.rank});
    const std::pair weight(holder != holders_.end() && holder->second == snapshot_, rank.state == Rank::State::kLive);
    const auto [slot, is_new] = ranks_.try_emplace({rank.job, rank.rank}, inspection_.ranks.size(), weight);
    if (is_new) {
      inspection_.ranks.push_back(std::move(rank));
    } else if (weight > slot->second.second) {
      slot->second.second = weight;
      inspection_.ranks[slot->second.first] = std::move(rank);
    }
  }

  // The far end stands as a party only if nothing has passed between the two snapshots, or is on its way here.
  void FollowConnections(Resource& resource, const std::vector<Connection>& connections) {
    for (Party& party : std::exchange(resource.parties, {})) {
      Renumber(party.pid, party.tid);
      const auto near = party.connection.empty() ? connections.end()
                                                 : std::ranges::find(connections, party.connection, &Connection::Ends);
      const size_t before = resource.parties.size();
      for (size_t i = 0; near != connections.end() && i < all_ends_.FarEndsOf(*near).size(); ++i) {
        const auto& [snapshot, far] = all_ends_.FarEndsOf(*near)[i];
        if (near->unanswered || far->unanswered || IsStale(*near, *far) || far->sent - near->received > 1) continue;
        resource.parties.push_back({Party::Kind::kProcess, ids_.Of(snapshot, far->pid)});
        resource.evidence = std::max(resource.evidence, Evidence::kWeak);
      }
      if (resource.parties.size() == before) resource.parties.push_back(std::move(party));
    }
  }

  // Each host has filled the places that it could not see with ranks of its own choosing, and numbered roots by them.
  void SettleGuess(Group& group) const {
    std::vector<int> ranks;
    for (Member& member : group.members) {
      ranks.push_back(member.rank);
      std::vector<Operation> recent(member.recent.begin(), member.recent.end());
      for (std::vector<Operation>* operations : {&member.pending, &recent}) {
        for (Operation& operation : *operations) operation.root.reset();
      }
      member.recent = std::move(recent);
    }
    for (const int rank : group.ranks) {
      if (ranks.size() < group.ranks.size() && !ranks_.contains({group.job, rank})) ranks.push_back(rank);
    }
    group.ranks = std::move(ranks);
  }

  Ids& ids_;
  const JobNames& names_;
  const ConnectionEnds& all_ends_;
  bool any_broken_;
  std::set<std::string> addresses_;
  int snapshot_ = 0;
  Inspection inspection_;
  absl::flat_hash_map<const int*, std::pair<SharedList<int>, size_t>> known_lists_;
  absl::flat_hash_map<std::vector<int>, size_t> lists_;
  absl::flat_hash_map<std::tuple<StoreId, std::string, int, size_t>, int> groups_;
  absl::flat_hash_map<std::pair<StoreId, int>, int> holders_;  // The snapshot in whose groups a rank is.
  absl::flat_hash_map<std::pair<StoreId, int>, std::pair<size_t, std::pair<bool, bool>>> ranks_;
};

}  // namespace

Snapshot Merge(std::vector<Snapshot> snapshots, Nanos threshold) {
  for (Snapshot& snapshot : snapshots) {
    snapshot.inspections.erase(snapshot.inspections.begin(), snapshot.inspections.end() - 2);
  }
  std::ranges::sort(snapshots, {}, [](const Snapshot& snapshot) {
    return std::tie(snapshot.unix_time, snapshot.host, snapshot.inspections[1].time_ns);
  });
  DropDuplicateJobs(snapshots);
  if (snapshots.size() == 1) return std::move(snapshots[0]);

  const ConnectionEnds all_ends(snapshots);
  JobNames names = NameJobs(snapshots, all_ends);
  AddUnjoinedRanks(snapshots, names);
  const std::vector<std::pair<int, int>> stale = FindStaleRanks(snapshots, names, all_ends, threshold);

  Ids ids(snapshots);
  Snapshot merged{.unix_time = snapshots.back().unix_time, .threshold_ns = threshold};
  if (std::ranges::count(snapshots, snapshots[0].captured_by, &Snapshot::captured_by) == std::ssize(snapshots)) {
    merged.captured_by = snapshots[0].captured_by;
  }
  for (Snapshot& snapshot : snapshots) std::ranges::move(snapshot.exits, std::back_inserter(merged.exits));
  std::ranges::stable_sort(merged.exits, {}, &Exit::unix_ms);
  const bool any_broken = std::ranges::any_of(snapshots, [](const Snapshot& snapshot) {
    return std::ranges::any_of(snapshot.inspections[1].connections, IsBroken);
  });
  for (const size_t which : {0, 1}) {
    Joiner joiner(ids, names, all_ends, any_broken);
    joiner.Reserve(snapshots, which);
    for (int index = 0; index < std::ssize(snapshots); ++index) {
      Snapshot& snapshot = snapshots[index];
      joiner.Add(index, snapshot.host, snapshot.inspections[which], snapshot.inspections[1].connections);
    }
    merged.inspections.push_back(std::move(joiner).Finish());
  }
  std::set<int> moved_on;
  for (const auto& [snapshot, pid] : stale) moved_on.insert(ids.Of(snapshot, pid));
  const auto origins = std::make_shared<const Origins>(std::move(ids).origins());
  merged.host = origins->hosts.size() == 1 ? origins->hosts[0] : Count(origins->hosts.size(), "host");
  for (Inspection& inspection : merged.inspections) {
    inspection.origins = origins;
    IgnoreStaleRanks(moved_on, threshold, inspection);
  }
  std::ranges::move(UnseenRankGaps(merged.inspections[1]), std::back_inserter(merged.inspections[1].gaps));
  return merged;
}

}  // namespace torchbpf

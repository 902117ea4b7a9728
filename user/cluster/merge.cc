#include "cluster/merge.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "analysis/network.h"
#include "base/host_list.h"
#include "base/id_map.h"
#include "base/parallel.h"
#include "base/text.h"
#include "cluster/duplicate_jobs.h"
#include "cluster/job_names.h"
#include "cluster/renumber.h"
#include "cluster/stale_ranks.h"
#include "cluster/unjoined_ranks.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

constexpr size_t kFewestHostsForAThread = 128;

// Builds one merged inspection.
class Joiner {
 public:
  Joiner(const JobNames& names, const ConnectionEnds& all_ends, bool any_broken)
      : names_(names), all_ends_(all_ends), any_broken_(any_broken) {}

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
    std::ranges::move(std::exchange(part.processes, {}), std::back_inserter(inspection_.processes));
    const std::vector<int> groups = AddGroups(std::exchange(part.groups, {}));
    for (Rank& rank : std::exchange(part.ranks, {})) AddRank(std::move(rank));
    for (Thread& thread : std::exchange(part.threads, {})) {
      if (thread.wait) thread.wait->resource += static_cast<int>(inspection_.resources.size());
      for (Provision& provision : thread.provides) KeepToHost(provision.key);
      inspection_.threads.push_back(std::move(thread));
    }
    for (Resource& resource : std::exchange(part.resources, {})) {
      if (resource.in_group) resource.in_group->group = groups[resource.in_group->group];
      FollowConnections(resource, connections);
      for (Key& key : resource.needs) KeepToHost(key);
      inspection_.resources.push_back(std::move(resource));
    }
    for (Device& device : std::exchange(part.devices, {})) {
      for (Queued& queued : device.queue) queued.group = groups[queued.group];
      inspection_.devices.push_back(std::move(device));
    }
    std::ranges::move(std::exchange(part.timelines, {}), std::back_inserter(inspection_.timelines));
    for (const Connection& connection : connections) {
      const std::span<const ConnectionEnds::End> ends = all_ends_.FarEndsOf(snapshot, connection);
      const bool leads_elsewhere = ends.empty() && connection.use == Connection::Use::kRanks;
      // Beside a broken link, it helps to know whose each address is, and how the store is reached.
      const bool contrasts = any_broken_ && (addresses_.insert(AddressOf(connection.local)).second ||
                                             connection.use == Connection::Use::kStore);
      if (!connection.unanswered && !leads_elsewhere && !contrasts) continue;
      Connection& kept = inspection_.connections.emplace_back(connection);
      if (!ends.empty()) kept.peer_pid = ends[0].connection->pid;
    }
    std::ranges::move(part.host_events, std::back_inserter(inspection_.host_events));
    for (Gap& gap : part.gaps) {
      gap.host = host;
      if (gap.code != GapCode::kRankUnseen) inspection_.gaps.push_back(std::move(gap));
    }
  }

  Inspection Finish() && {
    for (Group& group : inspection_.groups) {
      if (group.guessed) SettleGuess(group);
    }
    return std::move(inspection_);
  }

 private:
  struct RankPlace {
    int holder = -1;  // The snapshot in whose groups it is.
    int index = -1;   // Of its record.
    std::pair<bool, bool> weight;
  };

  void KeepToHost(Key& key) const {
    if (!key.on_any_host) absl::StrAppend(&key.name, " ", snapshot_);
  }

  const StoreId& NameOfJob(const StoreId& store) {
    if (const auto found = names_[snapshot_].find(store); found != names_[snapshot_].end()) return found->second;
    return *unnamed_jobs_.emplace(StoreKind::kOther, absl::StrCat(snapshot_, " ", store.name())).first;
  }

  // The index of the merged group that `part` is a part of. If there is none yet, the index that it is to have.
  int PlaceOf(const StoreId& job, const Group& part) {
    const std::span<const int> ranks = part.guessed ? std::span<const int>() : std::span(part.ranks);
    const auto ends = ranks.empty() ? std::pair(0, 0) : std::pair(ranks.front(), ranks.back());
    auto& alike = groups_[absl::HashOf(job, part.name, ranks.size(), ends)];
    for (const int index : alike) {
      const Group& whole = inspection_.groups[index];
      const bool named_alike = whole.job == job && whole.name == part.name && whole.layer == part.layer;
      if (!named_alike || whole.guessed != part.guessed) continue;
      // Most lists are copies of one, which spares comparing them.
      if (part.guessed || whole.ranks.begin() == part.ranks.begin() || std::ranges::equal(whole.ranks, ranks)) {
        return index;
      }
    }
    return alike.emplace_back(inspection_.groups.size());
  }

  // Returns each one's new index.
  std::vector<int> AddGroups(std::vector<Group> groups) {
    // These lie all over the heap. Asked for together, they take little longer to arrive than one does.
    for (const Group& group : groups) {
      __builtin_prefetch(group.members.data());
      __builtin_prefetch(&group.name.str());
      __builtin_prefetch(group.ranks.begin());
    }
    std::vector<int> indices;
    indices.reserve(groups.size());
    for (Group& group : groups) {
      const StoreId& job = NameOfJob(group.job);
      IdMap<RankPlace>& places = ranks_[job];
      for (const Member& member : group.members) places[member.rank].holder = snapshot_;
      if (indices.emplace_back(PlaceOf(job, group)) == std::ssize(inspection_.groups)) {
        inspection_.groups.emplace_back(std::move(group)).job = job;
        continue;
      }
      Group& whole = inspection_.groups[indices.back()];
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
    RankPlace& place = ranks_[rank.job][rank.rank];
    const std::pair weight(place.holder == snapshot_, rank.state == Rank::State::kLive);
    if (place.index < 0) {
      place.index = static_cast<int>(inspection_.ranks.size());
      place.weight = weight;
      inspection_.ranks.push_back(std::move(rank));
    } else if (weight > place.weight) {
      place.weight = weight;
      inspection_.ranks[place.index] = std::move(rank);
    }
  }

  // The far end stands as a party only if nothing has passed between the two snapshots, or is on its way here.
  void FollowConnections(Resource& resource, const std::vector<Connection>& connections) {
    for (Party& party : std::exchange(resource.parties, {})) {
      const auto near = party.connection.empty() ? connections.end()
                                                 : std::ranges::find(connections, party.connection, &Connection::Ends);
      const size_t before = resource.parties.size();
      for (size_t i = 0; near != connections.end() && i < all_ends_.FarEndsOf(snapshot_, *near).size(); ++i) {
        const Connection* far = all_ends_.FarEndsOf(snapshot_, *near)[i].connection;
        if (near->unanswered || far->unanswered || IsStale(*near, *far) || far->sent - near->received > 1) continue;
        resource.parties.push_back({Party::Kind::kProcess, far->pid});
        resource.evidence = std::max(resource.evidence, Evidence::kWeak);
      }
      if (resource.parties.size() == before) resource.parties.push_back(std::move(party));
    }
  }

  // Each host has filled the places that it could not see with ranks of its own choosing, and numbered roots by them.
  void SettleGuess(Group& group) const {
    std::ranges::stable_sort(group.members, {}, &Member::rank);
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
      if (ranks.size() < group.ranks.size() && ranks_.at(group.job).Get(rank).index < 0) ranks.push_back(rank);
    }
    group.ranks = std::move(ranks);
  }

  const JobNames& names_;
  const ConnectionEnds& all_ends_;
  bool any_broken_;
  absl::flat_hash_set<std::string> addresses_;
  int snapshot_ = 0;
  Inspection inspection_;
  std::set<StoreId> unnamed_jobs_;
  absl::flat_hash_map<size_t, absl::InlinedVector<int, 2>> groups_;  // By a hash.
  absl::flat_hash_map<StoreId, IdMap<RankPlace>> ranks_;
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
  const auto origins = std::make_shared<const Origins>(Renumber(snapshots));
  std::set<int> moved_on = StaleByBytes(snapshots, all_ends, threshold);

  Snapshot merged{.unix_time = snapshots.back().unix_time, .threshold_ns = threshold};
  if (std::ranges::count(snapshots, snapshots[0].captured_by, &Snapshot::captured_by) == std::ssize(snapshots)) {
    merged.captured_by = snapshots[0].captured_by;
  }
  for (Snapshot& snapshot : snapshots) std::ranges::move(snapshot.exits, std::back_inserter(merged.exits));
  std::ranges::stable_sort(merged.exits, {}, &Exit::unix_ms);
  const bool any_broken = std::ranges::any_of(snapshots, [](const Snapshot& snapshot) {
    return std::ranges::any_of(snapshot.inspections[1].connections, IsBroken);
  });
  merged.inspections.resize(2);
  InParallel(2, snapshots.size() < kFewestHostsForAThread ? 1 : 2, [&](size_t which) {
    Joiner joiner(names, all_ends, any_broken);
    joiner.Reserve(snapshots, which);
    for (int index = 0; index < std::ssize(snapshots); ++index) {
      Snapshot& snapshot = snapshots[index];
      joiner.Add(index, snapshot.host, snapshot.inspections[which], snapshot.inspections[1].connections);
    }
    merged.inspections[which] = std::move(joiner).Finish();
  });
  moved_on.merge(StaleByCounts(merged.inspections[1]));
  merged.host = origins->hosts.size() == 1 ? origins->hosts[0] : Count(origins->hosts.size(), "host");
  for (Inspection& inspection : merged.inspections) {
    inspection.origins = origins;
    IgnoreStaleRanks(moved_on, threshold, inspection);
  }
  std::ranges::move(UnseenRankGaps(merged.inspections[1]), std::back_inserter(merged.inspections[1].gaps));
  return merged;
}

}  // namespace torchbpf

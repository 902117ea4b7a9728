#include "cluster/job_names.h"

#include <algorithm>
#include <set>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

// A job as one snapshot shows it. The first of those that have been joined speaks for them all.
struct Part {
  int snapshot = 0;
  StoreId store;
  absl::btree_set<int> ranks;  // Those that are in some group.
  size_t world_size = 0;
  std::string slurm_job;
  bool meshed = false;  // Each of its ranks is connected to every other rank of the job.
  size_t first = 0;
  std::optional<uint32_t> uid;
};

class Parts {
 public:
  explicit Parts(const std::vector<Snapshot>& snapshots) : by_pid_(snapshots.size()) {
    for (int index = 0; index < std::ssize(snapshots); ++index) Add(index, snapshots[index].inspections.back());
  }

  void JoinByConnections(const std::vector<Snapshot>& snapshots, const ConnectionEnds& all_ends) {
    for (int index = 0; index < std::ssize(snapshots); ++index) {
      for (const Connection& near : snapshots[index].inspections.back().connections) {
        const auto own = by_pid_[index].find(near.pid);
        if (own == by_pid_[index].end()) continue;
        for (const ConnectionEnds::End& far : all_ends.FarEndsOf(index, near)) {
          const auto other = by_pid_[far.snapshot].find(far.connection->pid);
          if (other != by_pid_[far.snapshot].end() && parts_[own->second].store.MayBe(parts_[other->second].store)) {
            Join(own->second, other->second);
          }
        }
      }
    }
  }

  void JoinByCommunicators(const std::vector<Snapshot>& snapshots) {
    absl::flat_hash_map<absl::string_view, size_t> holders;
    for (int index = 0; index < std::ssize(snapshots); ++index) {
      for (const Device& device : snapshots[index].inspections.back().devices) {
        const auto own = by_pid_[index].find(device.pid);
        for (const Communicator& communicator : device.communicators) {
          if (own == by_pid_[index].end() || communicator.id.empty()) continue;
          const size_t other = holders.try_emplace(communicator.id, own->second).first->second;
          if (parts_[own->second].store.MayBe(parts_[other].store)) Join(own->second, other);
        }
      }
    }
  }

  // The weakest tie: a restarted job, or one in another network, can give its store the same name.
  void JoinByStores() {
    std::map<StoreId, std::vector<size_t>> jobs;
    for (size_t index = 0; index < parts_.size(); ++index) {
      if (!parts_[index].store.SameOnEveryHost()) continue;
      std::vector<size_t>& others = jobs[parts_[index].store];
      const auto joins = [&](size_t other) {
        const Part& left = parts_[First(index)];
        const Part& right = parts_[First(other)];
        const bool same_slurm_job =
            left.slurm_job.empty() || right.slurm_job.empty() || left.slurm_job == right.slurm_job;
        const bool same_user = !left.uid || !right.uid || left.uid == right.uid;
        return &left == &right || (same_slurm_job && same_user && !(left.meshed && right.meshed) && Join(index, other));
      };
      if (std::none_of(others.rbegin(), others.rend(), joins)) others.push_back(index);
    }
  }

  size_t jobs() const { return parts_.size() - joins_; }

  JobNames Names(size_t snapshots) {
    JobNames names(snapshots);
    std::vector<StoreId> shared(parts_.size());
    for (size_t index = 0; index < parts_.size(); ++index) {
      StoreId& name = shared[First(index)];
      if (name.empty()) name = {StoreKind::kOther, absl::StrCat("job ", First(index))};
      names[parts_[index].snapshot][parts_[index].store] = name;
    }
    return names;
  }

 private:
  void Add(int snapshot, const Inspection& inspection) {
    std::map<StoreId, size_t> by_store;
    const auto part_of = [&](const StoreId& store) {
      const auto [slot, is_new] = by_store.try_emplace(store, parts_.size());
      if (is_new) parts_.push_back({.snapshot = snapshot, .store = store, .first = parts_.size()});
      return slot->second;
    };
    absl::flat_hash_map<int, size_t>& by_pid = by_pid_[snapshot];
    for (const Rank& rank : inspection.ranks) by_pid[rank.pid] = part_of(rank.job);
    by_pid.erase(0);
    std::set<size_t> connected;
    for (const Connection& connection : inspection.connections) {
      const auto part = by_pid.find(connection.pid);
      if (part != by_pid.end() && connection.use == Connection::Use::kRanks) connected.insert(part->second);
    }
    for (const Group& group : inspection.groups) {
      Part& part = parts_[part_of(group.job)];
      for (const Member& member : group.members) part.ranks.insert(member.rank);
      if (group.name != "0" || !group.exact) continue;
      part.world_size = group.ranks.size();
      part.meshed = part.meshed || (group.meshed && connected.contains(part.first));
    }
    for (const Process& process : inspection.processes) {
      const auto part = by_pid.find(process.pid);
      if (part == by_pid.end()) continue;
      parts_[part->second].slurm_job = process.slurm_job;
      parts_[part->second].uid = process.uid;
    }
  }

  size_t First(size_t index) {
    while (parts_[index].first != index) index = parts_[index].first = parts_[parts_[index].first].first;
    return index;
  }

  // False if they cannot be one job.
  bool Join(size_t left, size_t right) {
    Part* larger = &parts_[First(left)];
    Part* smaller = &parts_[First(right)];
    if (larger == smaller) return true;
    if (larger->ranks.size() < smaller->ranks.size()) std::swap(larger, smaller);
    const bool sized = larger->world_size != 0 && smaller->world_size != 0;
    if ((sized && larger->world_size != smaller->world_size) ||
        std::ranges::any_of(smaller->ranks, [&](int rank) { return larger->ranks.contains(rank); })) {
      return false;
    }
    larger->ranks.merge(smaller->ranks);
    larger->world_size = std::max(larger->world_size, smaller->world_size);
    larger->meshed = larger->meshed || smaller->meshed;
    if (larger->slurm_job.empty()) larger->slurm_job = smaller->slurm_job;
    smaller->first = larger->first;
    ++joins_;
    return true;
  }

  std::vector<Part> parts_;
  size_t joins_ = 0;
  std::vector<absl::flat_hash_map<int, size_t>> by_pid_;  // Of each snapshot.
};

}  // namespace

JobNames NameJobs(const std::vector<Snapshot>& snapshots, const ConnectionEnds& all_ends) {
  Parts parts(snapshots);
  parts.JoinByConnections(snapshots, all_ends);
  if (parts.jobs() > 1) parts.JoinByCommunicators(snapshots);
  if (parts.jobs() > 1) parts.JoinByStores();
  return parts.Names(snapshots.size());
}

}  // namespace torchbpf

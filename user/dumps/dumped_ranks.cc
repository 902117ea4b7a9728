#include "dumps/dumped_ranks.h"

#include <algorithm>
#include <numeric>
#include <set>

#include "absl/strings/str_cat.h"
#include "analysis/operations.h"
#include "base/rank_text.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

constexpr Nanos kClockSkew = 60 * kSecond;
// A dump does not say when it was written. It is taken to be of a hang, whatever the threshold.
constexpr Nanos kUnknownAge = Nanos{1} << 60;

// The same dump may be there as a pickle and as JSON, which has no stacks. That of a backend which the rank has not
// used is empty.
absl::Status DropCopies(std::vector<RankDump>& dumps) {
  std::ranges::sort(dumps, {}, [](const RankDump& dump) {
    return std::tuple(dump.rank, dump.last_issued_ns == 0, !dump.stack, dump.path);
  });
  const auto twin = std::ranges::adjacent_find(dumps, [](const RankDump& one, const RankDump& next) {
    return one.rank == next.rank && next.last_issued_ns != 0 && one.last_issued_ns != next.last_issued_ns;
  });
  if (twin != dumps.end()) {
    return absl::InvalidArgumentError(absl::StrCat(twin->path, " and ", std::next(twin)->path,
                                                   " are different dumps of rank ", twin->rank,
                                                   ". Give the dumps of one run of one job."));
  }
  const auto same_rank = [](const RankDump& one, const RankDump& next) { return one.rank == next.rank; };
  dumps.erase(std::unique(dumps.begin(), dumps.end(), same_rank), dumps.end());
  return absl::OkStatus();
}

// A rank that writes no dump leaves that of an earlier run in place. No collective finishes unless all its ranks have
// issued it within the timeout.
void DropEarlierRuns(std::vector<RankDump>& dumps, std::vector<Gap>& gaps) {
  std::map<std::pair<std::string, const int*>, Nanos> finished;
  for (const RankDump& dump : dumps) {
    for (const auto& [name, group] : dump.groups) {
      Nanos& latest = finished[{name, group.ranks.begin()}];
      latest = std::max(latest, group.last_finished_ns);
    }
  }
  std::erase_if(dumps, [&](const RankDump& dump) {
    const bool stale = dump.last_issued_ns != 0 && std::ranges::any_of(dump.groups, [&](const auto& group) {
                         return !group.second.ranks.empty() &&
                                finished[{group.first, group.second.ranks.begin()}] - dump.last_issued_ns >
                                    dump.timeout_ns + kClockSkew;
                       });
    if (stale) {
      gaps.push_back(
          {GapCode::kFileSkipped, dump.path + " is of an earlier run than the other dumps, and was left out"});
    }
    return stale;
  });
}

// The snapshot's job that has the dumps' groups, if they were recorded while it ran.
std::optional<StoreId> JobOf(const std::vector<RankDump>& dumps, int64_t started, const Snapshot& snapshot) {
  const Inspection& inspection = snapshot.inspections.back();
  const RankDump& latest = *std::ranges::max_element(dumps, {}, &RankDump::last_issued_ns);
  if ((latest.last_issued_ns + kClockSkew) / kSecond < started ||
      (latest.last_issued_ns - kClockSkew) / kSecond > snapshot.unix_time) {
    return std::nullopt;
  }
  for (const Group& group : inspection.groups) {
    const auto dumped = latest.groups.find(group.name);
    if (dumped != latest.groups.end() && std::ranges::equal(dumped->second.ranks, group.ranks)) return group.job;
  }
  return std::nullopt;
}

// Adds the ranks to one inspection.
class Filler {
 public:
  Filler(const std::vector<RankDump>& dumps, StoreId job, int first_pid, Inspection& inspection)
      : dumps_(dumps), job_(std::move(job)), first_pid_(first_pid), inspection_(inspection) {}

  void Fill() && {
    AddGroups();
    std::vector<bool> waits;
    for (const RankDump& dump : dumps_) waits.push_back(!dump.unfinished.empty() && !IsLeftBehind(dump.unfinished[0]));
    const bool anyone_waits = std::ranges::count(waits, true) > 0;
    for (size_t i = 0; i < dumps_.size(); ++i) {
      AddRank(dumps_[i], first_pid_ + static_cast<int>(i), anyone_waits ? waits[i] : !dumps_[i].unfinished.empty());
    }
  }

 private:
  struct Known {
    int index = -1;
    int64_t uncounted = 0;  // From 2.16, PyTorch's own count starts at 0.
  };

  // Some releases list no ranks for the default group.
  SharedList<int> RanksOf(const std::string& name, const DumpedGroup& group) const {
    if (!group.ranks.empty()) return group.ranks;
    std::vector<int> ranks;
    for (const RankDump& dump : dumps_) {
      if (dump.groups.contains(name)) ranks.push_back(dump.rank);
    }
    if (name != "0") return ranks;
    int last = ranks.back();
    for (const RankDump& dump : dumps_) {
      for (const auto& [other, listed] : dump.groups) {
        if (!listed.ranks.empty()) last = std::max(last, *std::prev(listed.ranks.end()));
      }
    }
    ranks.resize(last + 1);
    std::iota(ranks.begin(), ranks.end(), 0);
    return ranks;
  }

  int IndexOf(const std::string& name, const DumpedGroup& dumped) {
    const bool on_device = dumped.backend != "gloo";
    const auto same = [&](const Group& group) {
      return group.job == job_ && group.name == name && group.on_device == on_device;
    };
    const auto known = std::find_if(inspection_.groups.begin(), inspection_.groups.begin() + live_groups_, same);
    if (known != inspection_.groups.begin() + live_groups_) return static_cast<int>(known - inspection_.groups.begin());
    inspection_.groups.push_back(
        {.job = job_, .name = name, .backend = dumped.backend, .ranks = RanksOf(name, dumped), .on_device = on_device});
    return static_cast<int>(inspection_.groups.size() - 1);
  }

  // Only groups of which some dump has an entry.
  void AddGroups() {
    for (const RankDump& dump : dumps_) {
      for (const auto& [name, dumped] : dump.groups) {
        if (dumped.backend.empty()) continue;
        Known& known = groups_[name];
        if (known.index < 0) known.index = IndexOf(name, dumped);
        if (dumped.enqueued == dumped.member.issued - 1) known.uncounted = 1;
      }
    }
    for (const RankDump& dump : dumps_) {
      for (const auto& [name, dumped] : dump.groups) {
        const auto known = groups_.find(name);
        if (known == groups_.end()) continue;
        Group& group = inspection_.groups[known->second.index];
        Member& member = group.members.emplace_back(dumped.member);
        member.rank = dump.rank;
        if (dumped.backend.empty() && dumped.enqueued) member.issued = *dumped.enqueued + known->second.uncounted;
        for (Operation& operation : member.pending) operation = WithGlobalPeer(operation, group);
      }
    }
    for (Group& group : inspection_.groups) std::ranges::stable_sort(group.members, {}, &Member::rank);
  }

  static Operation WithGlobalPeer(Operation operation, const Group& group) {
    const bool known = operation.peer && *operation.peer < std::ssize(group.ranks);
    operation.peer = known ? std::optional(group.ranks.begin()[*operation.peer]) : std::nullopt;
    return operation;
  }

  // All have issued it alike, and most have finished it. A rank that has not is waiting for no one, and holds up the
  // rest.
  bool IsLeftBehind(const RankDump::Unfinished& head) {
    const int64_t sequence = head.operation.sequence;
    const auto [slot, is_new] = left_behind_.try_emplace({head.group, sequence});
    if (!is_new || sequence == 0) return slot->second;
    const Group& group = inspection_.groups[groups_.at(head.group).index];
    const auto has_issued = [&](const Member& member) { return member.issued >= sequence; };
    const auto has_finished = [&](const Member& member) {
      return FindOperation(member, sequence, /*also_recent=*/false) == nullptr;
    };
    return slot->second = group.on_device && group.members.size() == group.ranks.size() &&
                          FirstDifference(group) == 0 && std::ranges::all_of(group.members, has_issued) &&
                          2 * std::ranges::count_if(group.members, has_finished) >= std::ssize(group.members);
  }

  void AddRank(const RankDump& dump, int pid, bool waits) {
    inspection_.processes.push_back({.pid = pid, .from_dump = true});
    inspection_.ranks.push_back({.job = job_, .rank = dump.rank, .pid = pid});
    Device device{.pid = pid, .nccl_version = dump.nccl_version};
    std::optional<Resource> awaited;
    for (const auto& [name, local] : dump.unfinished) {
      const int index = groups_.at(name).index;
      const Group& group = inspection_.groups[index];
      const Operation operation = WithGlobalPeer(local, group);
      if (group.on_device) device.queue.push_back({.group = index, .operation = operation, .unfinished = true});
      if (awaited) continue;
      awaited = {.key = absl::StrCat("dump:", pid),
                 .kind = operation.kind.row().wait,
                 .what = absl::StrCat(OperationName(operation), " on group ", name, OperationDetails(operation)),
                 .evidence = Evidence::kWeak};
      if (group.on_device) awaited->on_device = DeviceWait{pid};
      if (!group.on_device) awaited->in_group = GroupWait{index, dump.rank, operation};
    }
    inspection_.devices.push_back(std::move(device));
    Thread& thread = inspection_.threads.emplace_back(
        Thread{.pid = pid, .tid = pid, .state = ThreadState::kSleeping, .stack = dump.stack, .quiet_ns = kUnknownAge});
    if (!waits) return;
    thread.wait = {.resource = static_cast<int>(inspection_.resources.size()), .must_end = true, .age_ns = kUnknownAge};
    inspection_.resources.push_back(*std::move(awaited));
  }

  const std::vector<RankDump>& dumps_;
  StoreId job_;
  int first_pid_;
  Inspection& inspection_;
  ptrdiff_t live_groups_ = std::ssize(inspection_.groups);
  std::map<std::string, Known> groups_;
  std::map<std::pair<std::string, int64_t>, bool> left_behind_;
};

// An id above all that the inspections have. Merged inspections lead back from each.
int ReserveIds(size_t count, Snapshot& snapshot) {
  if (const std::shared_ptr<const Origins> known = snapshot.inspections.back().origins) {
    const auto origins = std::make_shared<Origins>(*known);
    origins->sources.emplace_back();
    origins->ids.resize(known->ids.size() + count, {static_cast<int>(known->sources.size()), 0});
    for (Inspection& inspection : snapshot.inspections) inspection.origins = origins;
    return static_cast<int>(known->ids.size());
  }
  // Linux's ids end at 2^22, and those of asyncio's tasks begin at 2^30.
  return 1 << 24;
}

void AddGapsOfDumps(bool alone, Inspection& inspection) {
  std::erase_if(inspection.gaps, [](const Gap& gap) { return gap.code == GapCode::kRankUnseen; });
  if (!alone) {
    std::ranges::move(UnseenRankGaps(inspection), std::back_inserter(inspection.gaps));
    return;
  }
  for (const auto& [job, ranks] : UnseenRanks(inspection)) {
    inspection.gaps.push_back(
        {GapCode::kRankUnseen,
         absl::StrCat("there is no dump of ", FormatRanks(ranks),
                      ". A rank may write none if it has died, or if it is stuck outside any collective. "
                      "So unless a file was left behind on its host, start with its log")});
  }
  inspection.gaps.push_back(
      {GapCode::kDumpsOnly,
       "dumps show only the ranks' collectives, and not for how long those have waited. For the rest, run "
       "'torchbpf watch --once' while the job hangs"});
}

}  // namespace

absl::Status AddDumps(std::vector<RankDump> dumps, int64_t started, Snapshot& snapshot) {
  if (absl::Status status = DropCopies(dumps); !status.ok()) return status;
  std::vector<Gap> gaps;
  DropEarlierRuns(dumps, gaps);
  const bool alone = snapshot.inspections.empty();
  if (alone && std::ranges::count(dumps, 0, &RankDump::last_issued_ns) == std::ssize(dumps)) {
    return absl::InvalidArgumentError(
        "the Flight Recorder's dumps have no entries. Run the job with TORCH_FR_BUFFER_SIZE=2000, and if you dump by "
        "hand, dump the backend that hangs.");
  }
  const std::optional<StoreId> job = alone ? StoreId(StoreKind::kOther, "dumps") : JobOf(dumps, started, snapshot);
  if (!job) {
    snapshot.inspections.back().gaps.push_back(
        {GapCode::kFileSkipped,
         "the Flight Recorder's dumps are of another job or time than the snapshots, and were left out"});
    return absl::OkStatus();
  }
  if (alone) snapshot.inspections = {{}, {.time_ns = kSecond}};
  std::set<int> seen;
  for (const Rank& rank : snapshot.inspections.back().ranks) {
    if (rank.job == *job) seen.insert(rank.rank);
  }
  std::erase_if(dumps, [&](const RankDump& dump) { return seen.contains(dump.rank); });
  const int first_pid = ReserveIds(dumps.size(), snapshot);
  for (Inspection& inspection : snapshot.inspections) Filler(dumps, *job, first_pid, inspection).Fill();
  AddGapsOfDumps(alone, snapshot.inspections.back());
  std::ranges::move(gaps, std::back_inserter(snapshot.inspections.back().gaps));
  return absl::OkStatus();
}

}  // namespace torchbpf

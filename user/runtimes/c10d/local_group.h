// What a backend's module tells this one: a process's own view of each of its groups.
#pragma once

#include <algorithm>
#include <list>
#include <string>
#include <vector>

#include "runtimes/c10d/recorded.h"
#include "runtimes/runtime.h"

namespace torchbpf {

// A Member in the making.
struct LocalMember {
  int rank = 0;
  int64_t issued = 0;
  int issuer_tid = 0;
  std::vector<Operation> pending;
  std::vector<Operation> recent;
  std::vector<Tally> launches;
  bool completion_unknown = false;
  bool counts_transfers = false;
  std::vector<Origin> origins;  // In order. Empty unless ranks are stuck, as the tracebacks are then read.
  // Where `recent` has the numbers of the backend but the calls of the Flight Recorder: by how much the first are
  // higher than the second's own, at the last collective that has finished.
  std::optional<int64_t> drift;
};

// Visits those of the member's operations, pending or recent, whose entry is known.
template <typename Visitor>
void ForEachOrigin(LocalMember& member, Visitor visit) {
  for (std::vector<Operation>* operations : {&member.pending, &member.recent}) {
    for (Operation& operation : *operations) {
      const auto origin = std::ranges::lower_bound(member.origins, operation.sequence, {}, &Origin::sequence);
      if (origin != member.origins.end() && origin->sequence == operation.sequence) visit(*origin, operation);
    }
  }
}

struct LocalGroup {
  std::string name;
  std::string backend;
  StoreId store;
  int rank = 0;  // In the group, as the roots and peers in `member` are.
  int size = 0;
  bool meshed = false;
  bool from_launcher = false;  // The backend could not read store, rank and size, so the launcher's stand in.
  bool exact = true;
  bool joining = false;
  bool on_device = false;
  bool uncounted = false;
  bool connected = true;   // False until its first operation, where the backend connects only then.
  bool one_host = false;   // The backend says that all its ranks are on this host.
  bool anonymous = false;  // A bare communicator. Its name is the same on all its ranks, and tells no more.
  bool guessed = false;    // Those of its `ranks` that are not here.
  LocalMember member;
  std::vector<int> ranks;    // Global, by rank in the group. Filled in later where the backend does not know.
  int index = -1;            // In RankReadings::groups, once it has been matched with the other ranks' views.
  bool standalone = false;   // It was not made by init_process_group, whatever its name.
  StoreId world;             // These two are set as it is matched. Ranks are numbered anew in each world.
  bool secondary = false;    // The process is known by its rank in another world.
  std::string communicator;  // The id of the one that it uses, if that was read.
};

// The readers of the backends add to this, and MatchRanks takes it over. A group keeps its address all the while.
using LocalGroups = PerProcess<std::list<LocalGroup>>;

struct Membership {
  bool is_rank = false;
  bool joins = false;                    // It waits for a group to form.
  std::optional<std::string> slurm_job;  // These two are read once it is a rank.
  std::string torch_version;
  std::optional<Claim> claim;
};

struct RankReadings {
  LocalGroups local;
  PerProcess<Membership> memberships;
  std::vector<Rank> ranks;
  std::vector<Group> groups;
};

// Nothing if the group could not be matched.
std::optional<SeenWait> WaitInGroup(const ThreadView& thread, const LocalGroup& group, Operation operation);

// `operation` with its root and peer as global ranks.
Operation WithGlobalRanks(Operation operation, const LocalGroup& group);

}  // namespace torchbpf

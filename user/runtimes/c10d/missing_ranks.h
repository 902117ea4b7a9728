// Accounts for the ranks of a job that have not shown themselves in any group.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtimes/c10d/local_group.h"
#include "runtimes/cpython/interpreter.h"
#include "runtimes/process_roles.h"

namespace torchbpf {

// What tells whether a process that is in no group is a rank.
struct RankEvidence {
  const JobView& job;
  const python::Interpreters& python;
  const ProcessRoles& roles;
  const PerProcess<Membership>& memberships;  // Their claims are those of the last inspection.
};

// One for each job, kept from inspection to inspection.
class MissingRanks {
 public:
  struct Links {
    bool connected = false;   // The ranks have made their connections.
    bool one_host = false;    // A backend says that they are all on this host.
    bool standalone = false;  // Its ranks are not those that a launcher has handed out.
  };

  // Gives a Rank for each of `present`, and for those of `wanted` that can be accounted for. It has the target watch
  // peers that it finds outside.
  std::vector<Rank> Take(const RankEvidence& evidence, const StoreId& store,
                         const std::map<int, const ProcessView*>& present, const std::set<int>& wanted, Links links);

 private:
  void Search(const RankEvidence& evidence, const StoreId& store, const std::map<int, const ProcessView*>& present,
              Links links);

  std::map<int, std::pair<int, Nanos>> last_seen_;  // Rank to pid and start time.
  int searches_ = 0;
  Nanos searched_at_ = 0;
  std::pair<int, int> here_;  // No rank from the first to before the second can be anywhere that we do not look.
};

}  // namespace torchbpf

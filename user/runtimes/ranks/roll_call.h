// Accounts for the ranks of a job that have not shown themselves in any group.
#pragma once

#include <map>
#include <set>
#include <string>
#include <vector>

#include "runtimes/scene.h"

namespace torchbpf {

// One for each job, kept from look to look.
class RollCall {
 public:
  struct Links {
    bool connected = false;  // The ranks have made their connections.
    bool one_host = false;   // A backend says that they are all on this host.
  };

  // Gives a Rank for each of `present`, and for those of `wanted` that can be accounted for. It has the scene watch
  // peers that it finds outside.
  std::vector<Rank> Take(Scene& scene, const std::string& job, const std::map<int, ProcessView*>& present,
                         const std::set<int>& wanted, Links links);

 private:
  void Search(Scene& scene, const std::string& job, const std::map<int, ProcessView*>& present, Links links);

  std::map<int, std::pair<int, uint64_t>> last_seen_;  // Rank to pid and start time.
  int searches_ = 0;
  Nanos searched_at_ = 0;
  std::pair<int, int> here_;  // No rank from the first to before the second can be anywhere that we do not look.
};

}  // namespace torchbpf

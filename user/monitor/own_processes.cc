#include "monitor/own_processes.h"

#include <algorithm>
#include <utility>

namespace torchbpf {

std::set<int> PidsOfRanks(const Inspection& inspection) {
  std::set<int> pids;
  for (const Rank& rank : inspection.ranks) {
    if (rank.state == Rank::State::kLive) pids.insert(rank.pid);
  }
  for (const Process& process : inspection.processes) {
    if (process.claim) pids.insert(process.pid);
  }
  return pids;
}

void OwnProcesses::Update(const Inspection& inspection) {
  const std::map<int, Nanos> before = std::exchange(starts_, {});
  std::multimap<int, const Process*> by_parent;
  std::vector<const Process*> own;
  for (const Process& process : inspection.processes) {
    const bool is_root = std::ranges::count(roots_, process.pid) > 0;
    if (is_root && adopts_) adopter_ = process.parent_pid;
    const bool known = before.contains(process.pid) && before.at(process.pid) == process.start_ns;
    if (is_root || known || (adopter_ != 0 && process.parent_pid == adopter_)) {
      own.push_back(&process);
    } else {
      by_parent.emplace(process.parent_pid, &process);
    }
  }
  roots_.clear();
  for (size_t i = 0; i < own.size(); ++i) {
    starts_[own[i]->pid] = own[i]->start_ns;
    while (const auto child = by_parent.extract(own[i]->pid)) own.push_back(child.mapped());
  }
  own_ranks_.clear();
  other_ranks_.clear();
  for (const int pid : PidsOfRanks(inspection)) (starts_.contains(pid) ? own_ranks_ : other_ranks_).insert(pid);
}

}  // namespace torchbpf

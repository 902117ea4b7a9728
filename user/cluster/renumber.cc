#include "cluster/renumber.h"

#include <set>

#include "absl/container/flat_hash_map.h"

namespace torchbpf {
namespace {

// Calls `visit` with one or more ids at a time.
template <typename Visitor>
void ForEachId(Inspection& inspection, Visitor visit) {
  for (Process& process : inspection.processes) visit(process.pid, process.parent_pid);
  for (Group& group : inspection.groups) {
    for (Member& member : group.members) visit(member.issuer_tid);
  }
  for (Rank& rank : inspection.ranks) visit(rank.pid);
  for (Thread& thread : inspection.threads) visit(thread.pid, thread.tid, thread.runs_on);
  for (Resource& resource : inspection.resources) {
    if (resource.on_device) visit(resource.on_device->pid);
    for (Party& party : resource.parties) visit(party.pid, party.tid);
  }
  for (Device& device : inspection.devices) visit(device.pid);
  for (Timeline& timeline : inspection.timelines) {
    visit(timeline.pid, timeline.tid);
    for (Occupation& occupation : timeline.occupations) visit(occupation.end_pid, occupation.end_tid);
  }
  for (Connection& connection : inspection.connections) visit(connection.pid);
}

}  // namespace

Origins Renumber(std::vector<Snapshot>& snapshots) {
  Origins origins{.ids = {{}}};
  std::set<std::string> hosts;
  for (int index = 0; index < std::ssize(snapshots); ++index) {
    Snapshot& snapshot = snapshots[index];
    origins.sources.push_back({snapshot.host, snapshot.inspections[1].time_ns - snapshot.inspections[0].time_ns});
    hosts.insert(snapshot.host);
    absl::flat_hash_map<int, int> numbers = {{0, 0}};
    const auto renumber = [&](int& id) {
      const auto [slot, is_new] = numbers.try_emplace(id, origins.ids.size());
      if (is_new) origins.ids.push_back({index, id});
      id = slot->second;
    };
    for (Inspection& inspection : snapshot.inspections) {
      ForEachId(inspection, [&](auto&... ids) { (renumber(ids), ...); });
    }
  }
  origins.hosts.assign(hosts.begin(), hosts.end());
  return origins;
}

}  // namespace torchbpf

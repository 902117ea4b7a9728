#include "daemon/answers.h"

#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "base/text.h"
#include "base/time.h"
#include "monitor/timing.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

std::set<int> ProcessesOf(uid_t uid, const Snapshot& history) {
  std::set<int> pids;
  for (const Process& process : history.inspections.back().processes) {
    if (Owns(uid, process)) pids.insert(process.pid);
  }
  return pids;
}

// The kernel's line on a killed process names it.
void DropKernelLines(Snapshot& snapshot) {
  for (Inspection& inspection : snapshot.inspections) {
    std::erase_if(inspection.host_events, [](const HostEvent& event) {
      return !IsOneOf(event.kind, {"port_down", "port_errors", "acs", "iommu"});
    });
  }
}

// The processes that were the user's in every inspection.
Snapshot OwnPart(uid_t uid, const Snapshot& incident) {
  std::set<int> pids;
  std::set<int> foreign;
  for (const Inspection& inspection : incident.inspections) {
    for (const Process& process : inspection.processes) (process.owner == uid ? pids : foreign).insert(process.pid);
  }
  std::erase_if(pids, [&](int pid) { return foreign.contains(pid); });
  Snapshot own = Subset(incident, pids);
  DropKernelLines(own);
  return own;
}

std::string AnswerFor(uid_t uid, const std::set<int>& pids, const Snapshot& history) {
  Snapshot own{.host = history.host,
               .unix_time = history.unix_time,
               .threshold_ns = history.threshold_ns,
               .captured_by = history.captured_by};
  for (auto inspection = history.inspections.end() - 2; inspection != history.inspections.end(); ++inspection) {
    own.inspections.push_back(Subset(*inspection, pids));
  }
  if (uid != 0) DropKernelLines(own);
  const bool empty = own.inspections[0].threads.empty() || own.inspections[1].threads.empty();
  return empty ? "\n" : SerializeSnapshot(own);
}

}  // namespace

std::string AnswerAboutIncidents(const IncidentStore& store, uid_t uid, const std::string& request) {
  if (request.empty()) {
    std::string names = "\n";
    for (const IncidentName& name : store.List()) {
      if (uid == 0 || uid == name.uid) absl::StrAppend(&names, name.File(), "\n");
    }
    return names;
  }
  const std::optional<IncidentName> name = IncidentName::Parse(request);
  absl::StatusOr<Snapshot> incident =
      name && (uid == 0 || uid == name->uid) ? store.Read(*name) : absl::NotFoundError("");
  if (incident.ok() && uid != 0) incident = OwnPart(uid, *incident);
  return incident.ok() && incident->inspections.size() >= 2 ? SerializeSnapshot(*incident) : "\n";
}

absl::Status AnswerOwners(Monitor& monitor, HostSource& source, std::list<OwnersSocket::Client>& clients) {
  absl::Status status = monitor.InspectNow();
  const Snapshot& history = monitor.history();
  // A process has to be the user's both before and after the inspections that they get.
  std::map<uid_t, std::set<int>> owned;
  for (const OwnersSocket::Client& client : clients) owned.emplace(client.uid, ProcessesOf(client.uid, history));
  source.ListAllConnections(true);
  for (int inspection = 0; inspection < 2 && status.ok(); ++inspection) {
    SleepFor(timing::kQuickInspection);
    status = monitor.InspectNow();
  }
  source.ListAllConnections(false);
  if (!status.ok()) return status;
  for (OwnersSocket::Client& client : clients) {
    if (!client.wants_snapshot()) continue;
    std::set<int> pids = ProcessesOf(client.uid, history);
    std::erase_if(pids, [&](int pid) { return !owned[client.uid].contains(pid); });
    client.answer = AnswerFor(client.uid, pids, history);
  }
  return absl::OkStatus();
}

}  // namespace torchbpf

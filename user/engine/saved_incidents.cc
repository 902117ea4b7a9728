#include "engine/saved_incidents.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "daemon/incidents.h"
#include "daemon/options.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf::engine {
namespace {

constexpr size_t kMostSearched = 20;

}  // namespace

absl::StatusOr<SavedIncidents> SavedIncidents::Open(const std::string& folder, const std::string& socket) {
  SavedIncidents saved;
  saved.socket_ = socket;
  const absl::StatusOr<std::string> answer = folder.empty() ? AskDaemon(socket, "") : absl::NotFoundError("");
  if (answer.ok()) {
    for (const absl::string_view line : absl::StrSplit(*answer, '\n')) {
      if (std::optional<IncidentName> name = IncidentName::Parse(line)) saved.names_.push_back(*std::move(name));
    }
  } else {
    saved.folder_ = folder.empty() ? kDefaultStateDir : folder;
    absl::StatusOr<std::vector<IncidentName>> names = ListIncidents(saved.folder_);
    if (!names.ok() && !absl::IsNotFound(answer.status())) return answer.status();
    if (!names.ok()) {
      return absl::UnavailableError(absl::StrCat(
          folder.empty() ? "no torchbpf daemon answers at " + socket + ", and " : "", saved.folder_,
          " cannot be read (", names.status().message(),
          "). Incidents are saved by the daemon: have it started, or run this with sudo and its --state-dir."
          " For those of 'torchbpf run', give the --state-dir that it had."));
    }
    saved.names_ = *std::move(names);
  }
  std::ranges::reverse(saved.names_);
  return saved;
}

absl::StatusOr<Snapshot> SavedIncidents::Read(const IncidentName& name) const {
  absl::StatusOr<std::string> bytes = folder_.empty()
                                          ? AskDaemon(socket_, name.File())
                                          : ReadFile(absl::StrCat(folder_, "/", name.File()), kMaxSnapshotSize);
  if (bytes.ok() && *bytes == "\n") {
    bytes = absl::NotFoundError("it has gone, or none of its processes was yours. Try with sudo.");
  }
  absl::StatusOr<Snapshot> incident = bytes.ok() ? ParseSnapshot(*bytes) : bytes.status();
  return incident.ok()
             ? incident
             : absl::UnavailableError(absl::StrCat("cannot read ", name.File(), ": ", incident.status().message()));
}

const IncidentName* SavedIncidents::OfProcess(int pid) const {
  const auto named = std::ranges::find(names_, absl::StrCat(pid), &IncidentName::Pid);
  if (named != names_.end()) return &*named;
  // A launcher that has not loaded PyTorch is known only as a parent.
  const auto has_it = [pid](const Process& process) { return process.pid == pid || process.parent_pid == pid; };
  for (size_t i = 0; i < std::min(names_.size(), kMostSearched); ++i) {
    const absl::StatusOr<Snapshot> incident = Read(names_[i]);
    if (incident.ok() && std::ranges::any_of(incident->inspections.back().processes, has_it)) return &names_[i];
  }
  return nullptr;
}

absl::Status WithIncidentOf(int pid, const std::string& socket, const absl::Status& error) {
  const absl::StatusOr<SavedIncidents> saved = absl::IsNotFound(error) ? SavedIncidents::Open("", socket) : error;
  const IncidentName* name = saved.ok() ? saved->OfProcess(pid) : nullptr;
  if (name == nullptr) return error;
  return absl::NotFoundError(absl::StrCat("process ", pid, " has ended, but the daemon saved an incident of its job (",
                                          name->kind, "). Read it with: torchbpf incidents ", name->job,
                                          socket != kDefaultSocket ? " --socket " + socket : ""));
}

}  // namespace torchbpf::engine

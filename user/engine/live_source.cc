#include "engine/live_source.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "daemon/owners_socket.h"
#include "engine/saved_incidents.h"
#include "host/elf_file.h"
#include "host/host_events.h"
#include "profile/profile_recorder.h"
#include "runtimes/autograd/steps.h"

namespace torchbpf::engine {

absl::StatusOr<std::unique_ptr<Capturer>> AttachTo(const JobOptions& job, const Hooks& hooks, bool with_profiler) {
  std::vector<int> pids;
  for (const int id : job.pids) {
    const absl::StatusOr<int> pid = ResolvePid(id);
    if (!pid.ok()) return WithIncidentOf(id, job.socket, pid.status());
    if (*pid != id) hooks.on_note(absl::StrCat(id, " is a thread of process ", *pid, "; watching that process"));
    pids.push_back(*pid);
  }
  hooks.before_attach();
  absl::StatusOr<std::unique_ptr<Capturer>> capturer = Capturer::Attach(pids, job.budget, with_profiler);
  if (!capturer.ok()) return capturer;
  if (const absl::Status access = (*capturer)->CheckAccess(); !access.ok()) return access;
  (*capturer)->SetUserCode(job.user_code);
  (*capturer)->ListAllConnections(job.for_merging);
  return capturer;
}

std::string LiveSource::Host() const { return HostName(); }

absl::StatusOr<Inspection> LiveSource::TakeInspection() {
  absl::StatusOr<Inspection> inspection =
      recorder_ != nullptr ? recorder_->TakeInspection() : capturer_.TakeInspection();
  if (!inspection.ok() || !notes_owners_) return inspection;
  for (Process& process : inspection->processes) process.owner = OwnerOf(process);
  for (const Rank& rank : inspection->ranks) {
    const ProcessView* view = capturer_.readings().job.FindProcess(rank.pid);
    const auto process = std::ranges::find(inspection->processes, rank.pid, &Process::pid);
    if (view != nullptr && process != inspection->processes.end()) process->steps = BackwardPassesOf(*view);
  }
  return inspection;
}

void LiveSource::ServeHost(bool discover) {
  if (discover) discovery_.emplace();
  NoteOwners();
  map_bytes_ = capturer_.tracer()->MapBytes();
}

uint64_t LiveSource::MemoryOutsideHeap() const { return map_bytes_ + ElfFile::MemoryOfCopies(); }

OpenQuestions LiveSource::Questions() const { return capturer_.Questions(); }

std::optional<int> LiveSource::WaitStatusOf(int pid) const {
  const auto& exits = capturer_.readings().job.exits;
  const auto exit = std::find_if(exits.rbegin(), exits.rend(), [&](const exit_record& record) {
    return record.last_thread != 0 && std::cmp_equal(record.pid, pid);
  });
  return exit != exits.rend() ? std::optional(exit->exit_code) : std::nullopt;
}

absl::StatusOr<ThreadScan> LiveSource::ScanThreads() {
  capturer_.Tick();
  Tracer& tracer = *capturer_.tracer();
  absl::StatusOr<std::vector<scan_record>> records = tracer.ScanThreads();
  if (!records.ok()) return records.status();
  const std::vector<int> found = discovery_ ? discovery_->Update(*records) : std::vector<int>();
  for (const int pid : found) tracer.Watch(pid);
  return ThreadScan{*std::move(records), !found.empty()};
}

std::map<int, int64_t> LiveSource::CountSteps() {
  std::map<int, int64_t> steps;
  const Readings& readings = capturer_.readings();
  for (const auto& [pid, process] : readings.job.processes) {
    if (capturer_.tracer() == nullptr || readings.roles.Of(process).kind == ProcessRole::kDataLoaderWorker) continue;
    if (const std::optional<int64_t> count = BackwardPassesOf(process)) steps[pid] = *count;
    if (process.memory) process.memory->Refresh();
  }
  return steps;
}

uint64_t LiveSource::LostEvents() const {
  const Tracer& tracer = *capturer_.tracer();
  return tracer.Counter(COUNTER_LOST_EXITS) + tracer.Counter(COUNTER_LOST_PROCESSES);
}

void LiveSource::Rest(Nanos duration, int wakes) {
  capturer_.Rest(recorder_ != nullptr ? std::min(duration, recorder_->LongestRest()) : duration, wakes);
  if (recorder_ != nullptr) recorder_->Drain();
}

}  // namespace torchbpf::engine

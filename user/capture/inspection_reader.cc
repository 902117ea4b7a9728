#include "capture/inspection_reader.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "capture/connections.h"
#include "capture/python_states.h"
#include "capture/read_job.h"
#include "capture/results.h"
#include "capture/suspects.h"
#include "capture/unreadable_files.h"
#include "runtimes/cpython/entry_point.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/lasting.h"
#include "snapshot/unseen.h"
#include "target/process_table.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxExitsKept = 4096;
constexpr size_t kMaxProcessExitsKept = 16384;
constexpr size_t kFewParties = 16;
constexpr size_t kMaxRelays = 64;
constexpr size_t kMaxProbeSites = 1024;
// DataLoader workers come and go with each epoch, and never run a backward pass.
constexpr Nanos kForkedProcessSettles = 2 * kSecond;

struct CachedSites {
  std::pair<int, bool> made_for = {-1, false};  // The process's code, and whether it was a rank.
  std::vector<ProbeSite> sites;
};

// A thread that has slept through a whole inspection and still cannot be unwound past the C library is a gap.
bool IsOpaque(const ThreadView& thread) {
  return !thread.ran && thread.process->readable() && !thread.native.complete &&
         std::ranges::none_of(thread.native.frames, [](const NativeFrame& frame) { return frame.binary != nullptr; });
}

// Whether a wait for ranks or for a GPU has lasted that long, and since the inspection before.
bool AnyWaitsForRanks(const Inspection& inspection, Nanos least) {
  return std::ranges::any_of(inspection.threads, [&](const Thread& thread) {
    const Resource* resource = thread.wait ? &inspection.resources[thread.wait->resource] : nullptr;
    return resource != nullptr && (resource->in_group || resource->on_device) &&
           thread.wait->first_seen_ns < inspection.time_ns && thread.wait->age_ns >= least;
  });
}

// The Python package runs torchbpf from a helper, which is no part of the job although the job has started it.
void LeaveOutHelpers(std::vector<ThreadFacts>& threads) {
  constexpr int kGenerations = 4;  // The program may run itself through sudo, which forks.
  std::set<int> pids;
  for (const ThreadFacts& thread : threads) {
    if (thread.tid == thread.pid && thread.name == "torchbpf-helper") pids.insert(thread.pid);
  }
  for (int generation = 0; generation < kGenerations && !pids.empty(); ++generation) {
    for (const ThreadFacts& thread : threads) {
      if (pids.contains(thread.parent_pid)) pids.insert(thread.pid);
    }
  }
  std::erase_if(threads, [&](const ThreadFacts& thread) { return pids.contains(thread.pid); });
}

}  // namespace

InspectionReader::InspectionReader(Target& target, std::vector<Runtime> runtimes, bool stacks_only)
    : runtimes_(std::move(runtimes)),
      probes_(ProbesOf(runtimes_)),
      job_{.target = target, .host = target.Host(), .stacks_only = stacks_only},
      readings_(Readings{job_}) {
  for (const Runtime& runtime : runtimes_) std::ranges::copy(runtime.waits, std::back_inserter(recognisers_));
  std::ranges::stable_sort(recognisers_, std::greater(), &WaitRecogniser::layer);
}

void InspectionReader::TakeEvents() {
  Events events = job_.target.TakeEvents();
  for (const exit_record& exit : events.exits) {
    if (job_.exits.size() == kMaxExitsKept) job_.exits.pop_front();
    job_.exits.push_back(exit);
    if (exit.last_thread != 0 && process_exits_.size() < kMaxProcessExitsKept) process_exits_.push_back(exit);
  }
  for (ProbeRecord& record : events.records) {
    const ProcessView* process = job_.FindProcess(record.pid);
    const auto probe = std::ranges::find(probes_, record.probe, &Probe::name);
    if (process == nullptr || probe == probes_.end()) continue;
    ProbeInbox& inbox = process->inboxes[record.probe];
    inbox.records.push_back(std::move(record));
    if (inbox.records.size() <= probe->records_kept) continue;
    inbox.records.pop_front();
    inbox.incomplete = true;
  }
  for (const std::string& probe : events.incomplete_probes) {
    for (const auto& [pid, process] : job_.processes) process.inboxes[probe].incomplete = true;
  }
}

absl::Status InspectionReader::UpdateJob() {
  const SyscallTracing tracing = job_.target.Tracing();
  absl::StatusOr<std::vector<ThreadFacts>> threads = job_.target.ListThreads();
  if (!threads.ok()) return threads.status();
  LeaveOutHelpers(*threads);
  const Nanos before = std::exchange(job_.now, job_.target.MonotonicTime());
  job_.wall_time = job_.target.WallTime();
  job_.host = job_.target.Host();
  job_.tracing = tracing;
  if (tracing.on) job_.tracing.until = job_.now;
  job_.gaps.clear();
  job_.notes = {};
  InspectionBudget& budget = budget_.emplace(job_, limits_);

  Nanos used = 0;
  for (const ThreadFacts& thread : *threads) {
    const ProcessView* process = job_.FindProcess(thread.pid);
    if (process == nullptr || !process->threads.contains(thread.tid)) continue;
    used += std::max<Nanos>(0, thread.cpu_ns - process->threads.at(thread.tid).facts.cpu_ns);
  }
  cores_in_use_ = static_cast<double>(used) / static_cast<double>(job_.now - before);
  UpdateProcesses(*threads, job_.now - before, std::bind_front(&InspectionBudget::Admit, &budget), binaries_, job_);
  return absl::OkStatus();
}

SeenThread InspectionReader::Explain(const ThreadView& thread) {
  SeenThread entry{&thread};
  if (!thread.process->readable() || !budget_->HasTime(*thread.process)) return entry;
  for (const WaitRecogniser& recogniser : recognisers_) {
    if (!entry.wait) entry.wait = recogniser.recognise(*readings_, thread);
  }
  for (const Runtime& runtime : runtimes_) {
    if (!entry.task && runtime.task != nullptr) entry.task = runtime.task(*readings_, thread);
    if (runtime.provides != nullptr) runtime.provides(*readings_, thread, entry.provides);
  }
  undecided_ = undecided_ || (entry.wait && entry.wait->undecided);
  return entry;
}

std::vector<SeenThread> InspectionReader::ExplainThreads() {
  std::vector<SeenThread> seen;
  undecided_ = false;
  // An inspection keeps the parties that a resource's last waiter gives. If all kept theirs, the processes that share a
  // pipe would take memory by the square of their number.
  absl::flat_hash_map<std::string, size_t> last_waiters;
  for (const auto& [pid, process] : job_.processes) {
    process.ForEachThreadAndCoroutine([&](const ThreadView& thread) {
      const std::optional<SeenWait>& wait = seen.emplace_back(Explain(thread)).wait;
      if (!wait || wait->resource.parties.size() <= kFewParties) return;
      const auto [last, is_new] = last_waiters.try_emplace(wait->resource.key, seen.size() - 1);
      if (!is_new) seen[std::exchange(last->second, seen.size() - 1)].wait->resource.parties = std::vector<Party>();
    });
  }
  FollowRelays(seen);
  return seen;
}

// A library's thread is taken to be idle, and its wait is not looked into, unless it keeps another thread waiting.
void InspectionReader::FollowRelays(std::vector<SeenThread>& seen) {
  absl::flat_hash_map<int, SeenThread*> may_relay;
  std::vector<const SeenThread*> waiters;
  for (SeenThread& entry : seen) {
    if (!entry.wait || !SleepLasts(*entry.view)) continue;
    if (!entry.view->library_thread) {
      waiters.push_back(&entry);
    } else if (!entry.wait->timed && entry.wait->resource.kind.row().outlook == Outlook::kIdleInLibrary) {
      may_relay[entry.view->tid()] = &entry;
    }
  }
  std::set<int>& relays = job_.notes.Get<RelayThreads>().tids;
  for (size_t i = 0; i < waiters.size() && !may_relay.empty(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    const Resource& resource = waiters[i]->wait->resource;
    if (resource.evidence > Evidence::kStrong) continue;
    for (const Party& party : resource.parties) {
      const auto relay =
          party.kind == Party::Kind::kThread ? may_relay.extract(party.tid) : decltype(may_relay)::node_type();
      if (!relay || relays.size() == kMaxRelays) continue;
      relays.insert(party.tid);
      SeenThread& entry = *relay.mapped() = Explain(*relay.mapped()->view);
      if (!entry.wait) continue;
      entry.wait->idle = false;
      waiters.push_back(&entry);
    }
  }
}

void InspectionReader::TrackThreads(Inspection& inspection) {
  std::vector<SeenThread> seen = ExplainThreads();
  std::vector<std::pair<const ThreadView*, TracingHints>> hints;
  hints.reserve(seen.size());
  for (const auto& [view, wait, task, provides] : seen) {
    hints.emplace_back(view, wait ? TracingHints{wait->short_sleep, wait->needs_tracing} : TracingHints());
  }
  tracker_.Track(std::move(seen), inspection);
  suspected_polls_.clear();
  for (size_t i = 0; i < hints.size(); ++i) {
    if (inspection.threads[i].runs_on != 0) continue;
    if (const auto poll = SuspectPoll(job_, inspection, inspection.threads[i], *hints[i].first, hints[i].second)) {
      suspected_polls_.push_back(*poll);
    }
  }
}

std::vector<ProbeSite> InspectionReader::ProbeSites() const {
  std::vector<ProbeSite> sites;
  for (const auto& [pid, process] : job_.processes) {
    const bool is_rank = readings_->ranks.memberships.Of(process).is_rank;
    const bool passing = process.forked() && !is_rank && !readings_->python.VersionOf(process).empty() &&
                         job_.now - process.leader.process_start_ns < kForkedProcessSettles;
    if (!process.readable() || passing || sites.size() > kMaxProbeSites) continue;
    auto& cached = process.State<CachedSites>();
    const std::pair state(process.space_version, is_rank);
    if (std::exchange(cached.made_for, state) != state) {
      cached.sites.clear();
      for (const Runtime& runtime : runtimes_) {
        for (const ProbePlan& plan : runtime.probes) {
          std::ranges::move(plan.sites(*readings_, process), std::back_inserter(cached.sites));
        }
      }
    }
    std::ranges::copy(cached.sites, std::back_inserter(sites));
  }
  return sites;
}

Process InspectionReader::Describe(const ProcessView& process, bool rests) const {
  python::Interpreter* python = readings_->python.Of(process);
  const python::EntryPoint entry = python != nullptr ? EntryPointOf(*python) : python::EntryPoint();
  std::vector<std::string> user_paths = job_.user_code.paths;
  if (!entry.package.empty()) user_paths.push_back(entry.package);
  // setproctitle renames the process for the kernel too. PyTorch does that to some of its own.
  const bool renamed =
      !StartsWithAny(process.leader.name, {"python", "pt_"}) && !absl::StartsWith(entry.title, process.leader.name);
  const Membership& membership = readings_->ranks.memberships.Of(process);
  const Role& role = readings_->roles.Of(process);
  return {.pid = process.pid(),
          .parent_pid = process.parent_pid(),
          .local_pid = process.leader.local_pid,
          .start_ns = process.leader.process_start_ns,
          .name = process.leader.name,
          .role = role.label,
          .python_version = readings_->python.VersionOf(process),
          .zombie = process.zombie(),
          .host = job_.host.name,
          .slurm_job = membership.slurm_job.value_or(""),
          .claim = membership.claim,
          .role_kind = role.kind,
          .title = renamed && (python == nullptr || !process.forked() || entry.title.empty()) ? process.leader.name
                                                                                              : entry.title,
          .user_paths = std::move(user_paths),
          .listening = rests && Descriptors::Listens(job_, process),
          .ignored = job_.user_code.ignored,
          .torch_version = membership.torch_version,
          .uid = process.uid(),
          .library_paths = process.classifier->user_code().library_paths};
}

// Asking an adapter for its state can be slow, so this is done only once ranks or GPUs have kept someone waiting, and
// when a process first uses a GPU, for the counters to start from.
void InspectionReader::AddHostEvents(Inspection& inspection) {
  const bool new_gpu = std::exchange(devices_seen_, inspection.devices.size()) < inspection.devices.size();
  const bool wanted = AnyWaitsForRanks(inspection, 0);
  if (!wanted && !new_gpu) return;
  const Nanos start = std::ranges::min(inspection.processes, {}, &Process::start_ns).start_ns;
  std::vector<GpuUser> users;
  for (const Device& device : inspection.devices) {
    users.push_back({job_.processes.at(device.pid).live_tid(), device.bus_id});
  }
  std::vector<HostEvent> events = job_.target.ReadHostEvents(start, users);
  if (wanted) inspection.host_events = std::move(events);
}

void InspectionReader::ListGaps(Inspection& inspection) const {
  NoteTimeouts(job_);
  for (const auto& [pid, process] : job_.processes) {
    if (NoteUnreadableFiles(job_, process)) continue;
    if (std::ranges::none_of(process.threads, [](const auto& thread) { return IsOpaque(thread.second); })) continue;
    job_.AddGap({GapCode::kStackUnreadable,
                 absl::StrCat("pid ", pid, " has threads whose stacks cannot be read. Is it a 32-bit program?"), pid});
  }
  inspection.gaps.assign(job_.gaps.begin(), job_.gaps.end());
  std::ranges::move(UnseenRankGaps(inspection), std::back_inserter(inspection.gaps));
}

absl::StatusOr<Inspection> InspectionReader::Read() {
  const Nanos previous = job_.now;
  if (const absl::Status status = UpdateJob(); !status.ok()) return status;
  Readings& readings = readings_.emplace(ReadJob(job_));
  for (const auto& [pid, process] : job_.processes) {
    for (const Runtime& runtime : runtimes_) {
      if (process.readable() && runtime.inspect != nullptr) runtime.inspect(readings, process);
    }
  }
  Inspection inspection{.time_ns = job_.now};
  TrackThreads(inspection);
  inspection.ranks = readings.ranks.ranks;
  inspection.groups = readings.ranks.groups;
  inspection.devices = readings.gpus.devices;
  if (all_connections_ || !UnseenRanks(inspection).empty() || AnyWaitsForRanks(inspection, kSecond)) {
    inspection.connections = ListConnections(job_, inspection.ranks);
  }
  AddResults(readings, *budget_, inspection);
  AddPythonStates(readings, *budget_, previous, inspection);
  std::set<int> resting;
  for (const Thread& thread : inspection.threads) {
    if (thread.tid == thread.pid && thread.wait && !thread.wait->must_end && !thread.busy) resting.insert(thread.pid);
  }
  for (const auto& [pid, process] : job_.processes) {
    inspection.processes.push_back(Describe(process, resting.contains(pid)));
    if (process.memory) process.memory->Refresh();  // Frees the cached pages.
  }
  AddHostEvents(inspection);
  ListGaps(inspection);
  masker_.Mask(inspection);
  return inspection;
}

}  // namespace torchbpf

#include "capture/capturer.h"

#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "base/time.h"
#include "capture/census.h"
#include "capture/connections.h"
#include "capture/stacks.h"
#include "cluster/unseen.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxExitsKept = 4096;
constexpr size_t kMaxCollectivesKept = 64;
constexpr size_t kMaxNcclCallsKept = 4096;
constexpr size_t kMaxProbeSites = 1024;
constexpr Nanos kStalledAfter = 500 * kMillisecond;
constexpr Nanos kNewProbe = 500 * kMillisecond;
constexpr Nanos kNewProbeTick = 10 * kMillisecond;
constexpr Nanos kUsualTick = 200 * kMillisecond;
// DataLoader workers come and go with each epoch, and never run a backward pass.
constexpr Nanos kForkedProcessSettles = 2 * kSecond;

struct CachedSites {
  std::pair<int, bool> made_for = {-1, false};  // The process's code, and whether it was a rank.
  std::vector<ProbeSite> sites;
};

Process Describe(const ProcessView& process, const std::string& host) {
  return {.pid = process.pid(),
          .parent_pid = process.parent_pid(),
          .local_pid = static_cast<int>(process.leader.local_pid),
          .start_ns = static_cast<Nanos>(process.leader.process_start_ns),
          .name = std::string(process.leader.comm, strnlen(process.leader.comm, sizeof process.leader.comm)),
          .role = process.role,
          .python_version = process.python_version,
          .zombie = process.zombie(),
          .host = host,
          .slurm_job = process.slurm_job.value_or(""),
          .claim = process.claim};
}

// A thread that has slept through a whole look and still cannot be unwound past the C library is a blind spot.
bool IsOpaque(const ThreadView& thread) {
  return !thread.ran && thread.process->readable() && !thread.native.complete &&
         std::ranges::none_of(thread.native.frames, [](const NativeFrame& frame) { return frame.binary != nullptr; });
}

}  // namespace

absl::Status CheckProc() {
  if (ReadLink("/proc/self") != absl::StrCat(getpid())) {
    return absl::FailedPreconditionError(
        "/proc belongs to another PID namespace, or is not mounted. Run: mount -t proc proc /proc");
  }
  return absl::OkStatus();
}

absl::StatusOr<int> ResolvePid(int pid) {
  if (absl::Status proc = CheckProc(); !proc.ok()) return proc;
  const std::optional<TaskStatus> status = ReadStatus(pid);
  constexpr absl::string_view kHint = "Find the job's pid with: pgrep -af python";
  if (!status) return absl::NotFoundError(absl::StrCat("there is no process ", pid, ". ", kHint));
  if (status->zombie) return absl::NotFoundError(absl::StrCat("process ", pid, " has already ended. ", kHint));
  if (status->kernel_thread || status->pid == getpid()) {
    return absl::InvalidArgumentError(
        absl::StrCat(pid, " is ", status->kernel_thread ? "a kernel thread. " : "torchbpf itself. ", kHint));
  }
  return status->pid;
}

Capturer::Capturer(std::unique_ptr<Tracer> tracer, double budget_share)
    : tracer_(std::move(tracer)), probes_(*tracer_, budget_share) {
  struct stat pid_namespace {};
  if (stat("/proc/self/ns/pid", &pid_namespace) == 0) scene_.own_pid_namespace = pid_namespace.st_ino;
  scene_.also_watch = [this](int pid) { tracer_->Watch(pid); };
  scene_.list_files = [this] {
    absl::StatusOr<std::vector<file_record>> files = tracer_->ListFiles();
    if (!files.ok()) scene_.gaps.insert({"files_unreadable", std::string(files.status().message()), 0, true});
    return std::move(files).value_or(std::vector<file_record>());
  };
}

absl::StatusOr<std::unique_ptr<Capturer>> Capturer::Attach(const std::vector<int>& pids, double budget_share,
                                                           bool with_profiler) {
  absl::StatusOr<std::unique_ptr<Tracer>> tracer = Tracer::Load(with_profiler);
  if (!tracer.ok()) return tracer.status();
  for (const int pid : pids) (*tracer)->Watch(pid);
  return std::unique_ptr<Capturer>(new Capturer(*std::move(tracer), budget_share));
}

void Capturer::ArmSyscalls() {
  syscalls_armed_ = true;
  Tick();
  probes_.Settle();
}

void Capturer::FollowLifecycle() {
  if (const absl::Status status = tracer_->FollowLifecycle(); !status.ok()) {
    lifecycle_gap_ = {"probe_unavailable", absl::StrCat("forks and exits cannot be followed (", status.message(),
                                                        "), so a child that is orphaned between two looks is missed")};
  }
}

void Capturer::ArmEverything() {
  FollowLifecycle();
  uprobes_armed_ = true;
  PlanProbes({});
  ArmSyscalls();
}

void Capturer::TraceSyscalls(bool on) {
  probes_.Set(on ? std::set<ProbeSite>{{.probe = PROBE_SYSCALLS}} : std::set<ProbeSite>());
  probes_.Settle();
}

void Capturer::Rest(Nanos duration) {
  SleepFor(std::min(duration, MonotonicNow() - probes_.ArmedAt() < kNewProbe ? kNewProbeTick : kUsualTick));
  Tick();
}

void Capturer::Tick() {
  for (const exit_record& exit : tracer_->TakeExits()) {
    if (scene_.exits.size() == kMaxExitsKept) scene_.exits.pop_front();
    scene_.exits.push_back(exit);
  }
  for (const collective_record& collective : tracer_->TakeCollectives()) {
    ProcessView* process = scene_.FindProcess(static_cast<int>(collective.pid));
    if (process == nullptr) continue;
    if (process->collectives.size() == kMaxCollectivesKept) process->collectives.pop_front();
    process->collectives.push_back(collective);
  }
  for (const nccl_record& call : tracer_->TakeNcclCalls()) {
    ProcessView* process = scene_.FindProcess(static_cast<int>(call.pid));
    if (process == nullptr) continue;
    if (process->nccl_calls.size() == kMaxNcclCallsKept) {
      process->nccl_calls.pop_front();
      process->nccl_calls_missed = true;
    }
    process->nccl_calls.push_back(call);
  }
  if (!probes_.Allows(PROBE_NCCL) || tracer_->Counter(COUNTER_LOST_COLLECTIVES) > 0) {
    for (auto& [pid, process] : scene_.processes) process.nccl_calls_missed = true;
  }
  if (!syscalls_armed_) return;
  // Between looks, the job is taken to use as much CPU as it did before the last one.
  const Nanos now = MonotonicNow();
  job_cpu_ns_ += static_cast<Nanos>(cores_in_use_ * static_cast<double>(now - std::exchange(last_tick_ns_, now)));
  probes_.Update(sites_, job_cpu_ns_, stalled_);
}

absl::Status Capturer::UpdateScene() {
  const Probes::Spell spell = probes_.SyscallSpell();
  const absl::StatusOr<std::vector<thread_record>> records = tracer_->ListThreads();
  if (!records.ok()) return records.status();
  const Nanos before = std::exchange(scene_.now, MonotonicNow());
  scene_.syscalls_traced = !spell.end;
  scene_.traced_since = spell.start;
  scene_.traced_until = spell.end.value_or(scene_.now);
  scene_.gaps.clear();

  Nanos used = 0;
  for (const thread_record& record : *records) {
    const ProcessView* process = scene_.FindProcess(static_cast<int>(record.pid));
    if (process == nullptr || !process->threads.contains(static_cast<int>(record.tid))) continue;
    used += std::max<Nanos>(
        0, static_cast<Nanos>(record.cpu_ns - process->threads.at(static_cast<int>(record.tid)).record.cpu_ns));
  }
  cores_in_use_ = static_cast<double>(used) / static_cast<double>(scene_.now - before);
  UpdateCensus(*records, scene_.now - before, binaries_, scene_);
  return absl::OkStatus();
}

std::vector<SeenThread> Capturer::ExplainThreads() {
  std::vector<SeenThread> seen;
  undecided_ = false;
  doubts_.clear();
  for (auto& [pid, process] : scene_.processes) {
    for (auto& [tid, thread] : process.threads) {
      SeenThread& entry = seen.emplace_back(SeenThread{&thread});
      for (const auto& runtime : runtimes_) {
        if (!process.readable()) break;
        if (!entry.wait) entry.wait = runtime->WaitOf(scene_, thread);
        if (!entry.task) entry.task = runtime->TaskOf(scene_, thread);
      }
      undecided_ = undecided_ || (entry.wait && entry.wait->undecided);
      if (!entry.wait || thread.helper || !thread.ran) continue;
      const bool retries = entry.wait->must_end && entry.wait->timed && entry.wait->needs_tracing;
      if (retries || entry.wait->short_sleep) {
        doubts_.push_back({tid, thread.in_place_since, thread.record.switches, retries, thread.place});
      }
    }
  }
  return seen;
}

void Capturer::PlanProbes(const Look& look) {
  sites_.clear();
  for (auto& [pid, process] : scene_.processes) {
    const bool passing = process.forked() && !process.is_rank && !process.python_version.empty() &&
                         scene_.now - static_cast<Nanos>(process.leader.process_start_ns) < kForkedProcessSettles;
    if (!uprobes_armed_ || !process.readable() || passing || sites_.size() > kMaxProbeSites) continue;
    auto& cached = process.State<CachedSites>();
    const std::pair state(process.space_version, process.is_rank);
    if (std::exchange(cached.made_for, state) != state) {
      cached.sites.clear();
      for (const auto& runtime : runtimes_) {
        std::ranges::move(runtime->ProbeSites(process), std::back_inserter(cached.sites));
      }
    }
    std::ranges::copy(cached.sites, std::back_inserter(sites_));
  }

  constexpr double kAtRest = 0.02;
  bool stalled = cores_in_use_ < kAtRest;
  bool looping = false;
  for (const Thread& thread : look.threads) {
    stalled = stalled || (thread.wait && thread.wait->must_end && thread.wait->age_ns >= kStalledAfter) ||
              (thread.task && thread.task->age_ns >= kStalledAfter);
    looping = looping || (!thread.helper && thread.in_place_ns >= 2 * kStalledAfter + thread.asleep_ns);
  }
  std::fill(stalled_.begin(), stalled_.end(), stalled);
  stalled_[PROBE_SYSCALLS] = stalled || looping;
}

void Capturer::ListGaps(Look& look) {
  NoteTimeouts(scene_);
  for (const auto& [pid, process] : scene_.processes) {
    if (std::ranges::none_of(process.threads, [](const auto& thread) { return IsOpaque(thread.second); })) continue;
    scene_.gaps.insert({"stack_unreadable",
                        absl::StrCat("pid ", pid, " has threads whose stacks cannot be read. Is it a 32-bit program?"),
                        pid, true});
  }
  if (lifecycle_gap_) scene_.gaps.insert(*lifecycle_gap_);
  for (const auto& [counter, noun] :
       {std::pair(COUNTER_LOST_EXITS, "thread exit"), {COUNTER_LOST_COLLECTIVES, "collective"}}) {
    const uint64_t lost = tracer_->Counter(counter);
    if (lost > 0) scene_.gaps.insert({"events_lost", absl::StrCat(Count(lost, noun), " came too fast to be recorded")});
  }
  if (tracer_->Counter(COUNTER_LOST_PROCESSES) > 0) {
    scene_.gaps.insert(
        {"too_many_processes", "the job has more processes than can be followed; watch fewer at a time", 0, true});
  }
  look.gaps.assign(scene_.gaps.begin(), scene_.gaps.end());
  std::ranges::move(UnseenRankGaps(look), std::back_inserter(look.gaps));
  if (syscalls_armed_) std::ranges::move(probes_.Gaps(), std::back_inserter(look.gaps));
}

// Asking an adapter for its state can be slow, so this is done only once ranks or GPUs have kept someone waiting.
void Capturer::AddHostEvents(Look& look) {
  const bool wanted = std::ranges::any_of(look.threads, [&](const Thread& thread) {
    const Resource* resource = thread.wait ? &look.resources[thread.wait->resource] : nullptr;
    return resource != nullptr && (resource->in_group || resource->on_device) &&
           thread.wait->first_seen_ns < look.time_ns;
  });
  if (!wanted) return;
  look.host_events =
      host_events_.Read(std::ranges::min(look.processes, {}, &Process::start_ns).start_ns, !look.devices.empty());
}

absl::StatusOr<Look> Capturer::TakeLook() {
  Tick();
  if (const absl::Status status = UpdateScene(); !status.ok()) return status;
  UnwindThreads(*tracer_, scene_);
  Look look{.time_ns = scene_.now};
  for (auto& [pid, process] : scene_.processes) {
    for (const auto& runtime : runtimes_) {
      if (process.readable()) runtime->Prepare(scene_, process);
    }
  }
  MergeStacks(scene_);
  for (const auto& runtime : runtimes_) runtime->Connect(scene_);
  tracker_.Track(ExplainThreads(), look);
  look.ranks = std::exchange(scene_.ranks, {});
  look.groups = std::exchange(scene_.groups, {});
  look.devices = std::exchange(scene_.devices, {});
  if (all_connections_ || !UnseenRanks(look).empty()) look.connections = ListConnections(scene_, look.ranks);
  for (const std::string host = HostName(); auto& [pid, process] : scene_.processes) {
    look.processes.push_back(Describe(process, host));
    if (process.memory) process.memory->Refresh();  // Frees the cached pages.
  }
  AddHostEvents(look);
  PlanProbes(look);
  Tick();
  ListGaps(look);
  look.probes = probes_.Statuses();
  return look;
}

}  // namespace torchbpf

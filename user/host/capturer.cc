#include "host/capturer.h"

#include <poll.h>

#include <algorithm>
#include <cstdlib>

#include "base/text.h"
#include "base/time.h"
#include "host/gaps_without_bpf.h"
#include "host/procfs.h"
#include "kernel/requirements.h"

namespace torchbpf {
namespace {

constexpr Nanos kStalledAfter = 500 * kMillisecond;
constexpr Nanos kNewProbe = 500 * kMillisecond;
constexpr Nanos kNewProbeTick = 10 * kMillisecond;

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
  constexpr absl::string_view kHint = "Find the job's pid with: torchbpf ps";
  if (!status) return absl::NotFoundError(absl::StrCat("there is no process ", pid, ". ", kHint));
  if (status->zombie) return absl::NotFoundError(absl::StrCat("process ", pid, " has already ended. ", kHint));
  if (status->kernel_thread || status->pid == getpid()) {
    return absl::InvalidArgumentError(
        absl::StrCat(pid, " is ", status->kernel_thread ? "a kernel thread. " : "torchbpf itself. ", kHint));
  }
  return status->pid;
}

// TORCHBPF_STACKS_ONLY lets the tests, and anyone who doubts a reading, see what an unknown build would get.
Capturer::Capturer(absl::StatusOr<std::unique_ptr<Tracer>> tracer, double budget_share)
    : bpf_refusal_(tracer.status()),
      tracer_(std::move(tracer).value_or(nullptr)),
      probes_(tracer_ ? std::make_unique<Probes>(*tracer_, ProbesOf(AllRuntimes()), budget_share) : nullptr),
      target_(tracer_ ? std::make_unique<BpfTarget>(*tracer_, *probes_) : std::make_unique<ProcTarget>()),
      reader_(*target_, AllRuntimes(), /*stacks_only=*/std::getenv("TORCHBPF_STACKS_ONLY") != nullptr),
      stalled_(probes_ ? probes_->all().size() : 0) {
  SetLimits({});
}

void Capturer::SetLimits(InspectionLimits limits) {
  limits.cpu_clock = ThreadCpuTime;
  if (tracer_) tracer_->LimitFiles(limits.descriptors);
  reader_.SetLimits(std::move(limits));
}

absl::StatusOr<std::unique_ptr<Capturer>> Capturer::Attach(const std::vector<int>& pids, double budget_share,
                                                           bool with_profiler) {
  if (const absl::Status settings = FeatureSet::Allowed().status(); !settings.ok()) return settings;
  RaiseLimits();
  std::unique_ptr<Capturer> capturer(new Capturer(Tracer::Load(with_profiler), budget_share));
  for (const int pid : pids) capturer->target_->Watch(pid);
  return capturer;
}

OpenQuestions Capturer::Questions() const {
  return tracer_ ? OpenQuestions{.polls = reader_.suspected_polls(), .lock_file = reader_.undecided()}
                 : OpenQuestions();
}

void Capturer::FollowLifecycle() {
  if (!tracer_) return;
  if (const absl::Status status = tracer_->FollowLifecycle(); !status.ok()) {
    lifecycle_gap_ = {GapCode::kProbeUnavailable,
                      absl::StrCat("forks and exits cannot be followed (", status.message(),
                                   "), so a child that is orphaned between two inspections is missed")};
  }
}

void Capturer::ArmEverything() {
  if (!tracer_) return;
  FollowLifecycle();
  armed_ = true;
  PlanProbes({});
  Tick();
  probes_->Settle();
}

void Capturer::ArmOnly(const Probe& probe) {
  only_probe_ = probe.name;
  ArmEverything();
}

void Capturer::Trace(Traces traces) {
  if (!tracer_) return;
  std::map<int, poll_sites> pollers;
  for (const auto& [pid, process] : reader_.readings().job.processes) {
    for (const auto& [tid, thread] : process.threads) {
      if (traces.pollers.contains(tid)) pollers[tid] = thread.facts.history.sites;
    }
  }
  if (!probes_->FollowPolls(pollers)) traces.syscalls = true;
  const Traces before = std::exchange(traces_, traces).value_or(Traces());
  probes_->Set(sites_, traces);
  if ((traces.syscalls && !before.syscalls) || (traces.wakeups && !before.wakeups)) probes_->Settle();
}

void Capturer::ArmOnlyHistories(bool on) {
  only_histories_ = on;
  if (!armed_) return;
  ChooseSites();
  Tick();
}

void Capturer::Rest(Nanos duration, int wakes) {
  const bool new_probe = probes_ && (probes_->Changing() || MonotonicNow() - probes_->ArmedAt() < kNewProbe);
  if (new_probe) duration = std::min(duration, kNewProbeTick);
  pollfd polled{wakes, POLLIN, 0};
  const timespec time{duration / kSecond, duration % kSecond};
  ppoll(&polled, 1, &time, nullptr);
  Tick();
}

void Capturer::Tick() {
  reader_.TakeEvents();
  if (!armed_) return;
  // Between inspections, the job is taken to use as much CPU as it did before the last one.
  const Nanos now = MonotonicNow();
  job_cpu_ns_ +=
      static_cast<Nanos>(reader_.cores_in_use() * static_cast<double>(now - std::exchange(last_tick_ns_, now)));
  probes_->UpdateBudget(job_cpu_ns_, stalled_);
  probes_->Set(sites_, traces_.value_or(Traces()));
}

void Capturer::ChooseSites() {
  sites_ = reader_.ProbeSites();
  sites_.push_back({.probe = kWakeupProbe.name});
  std::erase_if(sites_, [&](const ProbeSite& site) {
    const bool records = std::ranges::find(probes_->all(), site.probe, &Probe::name)->records_kept > 0;
    return site.probe != only_probe_.value_or(site.probe) || (only_histories_ && !records);
  });
}

void Capturer::PlanProbes(const Inspection& inspection) {
  if (!armed_) return;
  ChooseSites();
  constexpr double kAtRest = 0.02;
  bool stalled = reader_.cores_in_use() < kAtRest;
  for (const Thread& thread : inspection.threads) {
    stalled = stalled || (thread.wait && thread.wait->must_end && thread.wait->age_ns >= kStalledAfter) ||
              (thread.task && thread.task->age_ns >= kStalledAfter);
  }
  std::fill(stalled_.begin(), stalled_.end(), stalled);
}

void Capturer::AddProbeGaps(Inspection& inspection) const {
  if (lifecycle_gap_) inspection.gaps.push_back(*lifecycle_gap_);
  for (const auto& [counter, noun] :
       {std::pair(COUNTER_LOST_EXITS, "thread exit"), {COUNTER_LOST_RECORDS, "collective"}}) {
    const uint64_t lost = tracer_->Counter(counter);
    if (lost == 0) continue;
    inspection.gaps.push_back({GapCode::kEventsLost, absl::StrCat(Count(lost, noun), " came too fast to be recorded")});
  }
  if (tracer_->Counter(COUNTER_LOST_PROCESSES) > 0) {
    inspection.gaps.push_back(
        {GapCode::kTooManyProcesses, "the job has more processes than can be followed; watch fewer at a time"});
  }
  if (armed_ || traces_) std::ranges::move(probes_->Gaps(), std::back_inserter(inspection.gaps));
}

absl::StatusOr<Inspection> Capturer::TakeInspection() {
  Tick();
  absl::StatusOr<Inspection> inspection = reader_.Read();
  if (!inspection.ok()) return inspection;
  if (!tracer_) {
    AddGapsWithoutBpf(bpf_refusal_, reader_, *inspection);
    return inspection;
  }
  PlanProbes(*inspection);
  Tick();
  AddProbeGaps(*inspection);
  inspection->probes = probes_->Statuses();
  return inspection;
}

}  // namespace torchbpf

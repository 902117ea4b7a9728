// Inspects a job of this host, and keeps the probes on it within their budget.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/inspection_reader.h"
#include "host/host_target.h"
#include "monitor/inspection_source.h"

namespace torchbpf {

absl::Status CheckProc();

// Checks that `pid` can be watched, and gives the process of a thread's id.
absl::StatusOr<int> ResolvePid(int pid);

class Capturer {
 public:
  // Follows `pids` and their descendants. `budget_share` is the part of the job's CPU time that probes may take.
  // Where BPF is refused it works from /proc, and has no probes.
  static absl::StatusOr<std::unique_ptr<Capturer>> Attach(const std::vector<int>& pids, double budget_share,
                                                          bool with_profiler = false);

  // Nothing is attached to the job until one of these is called. See InspectionSource.
  void FollowLifecycle();
  void ArmEverything();
  void ArmOnly(const Probe& probe);
  void Trace(Traces traces);
  void ArmOnlyHistories(bool on);

  // Inspections have the connections to other hosts only where some rank is unseen, unless this is on.
  void ListAllConnections(bool on) { reader_.ListAllConnections(on); }
  void SetLimits(InspectionLimits limits);
  void SetUserCode(UserCode user_code) { reader_.SetUserCode(std::move(user_code)); }

  // The inspection has no threads once the job has ended.
  absl::StatusOr<Inspection> TakeInspection();

  // Empties the kernel's buffers, and holds the probes to their budget, between inspections. Cheap.
  void Tick();

  // Sleeps for at most `duration`, and for less if a probe is so new that its rate is not known, or `wakes` can be
  // read. Then ticks.
  void Rest(Nanos duration, int wakes);

  std::vector<exit_record> TakeProcessExits() { return reader_.TakeProcessExits(); }
  Tracer* tracer() { return tracer_.get(); }  // Null without BPF.
  const absl::Status& bpf_refusal() const { return bpf_refusal_; }
  // Without BPF, fails if none of the job's processes may be read.
  absl::Status CheckAccess() { return tracer_ ? absl::OkStatus() : target_->CheckAccessToJob(); }
  const Readings& readings() const { return reader_.readings(); }

  std::vector<ProbeStatus> ProbeStatuses() const { return probes_ ? probes_->Statuses() : std::vector<ProbeStatus>(); }

  // What tracing could tell about the last inspection's threads. Nothing where there can be no trace.
  OpenQuestions Questions() const;

 private:
  Capturer(absl::StatusOr<std::unique_ptr<Tracer>> tracer, double budget_share);

  void ChooseSites();
  void PlanProbes(const Inspection& inspection);
  void AddProbeGaps(Inspection& inspection) const;

  absl::Status bpf_refusal_;
  std::unique_ptr<Tracer> tracer_;
  std::unique_ptr<Probes> probes_;  // Null without BPF.
  std::unique_ptr<ProcTarget> target_;
  InspectionReader reader_;

  bool armed_ = false;
  bool only_histories_ = false;
  std::optional<std::string> only_probe_;
  std::optional<Traces> traces_;
  std::vector<ProbeSite> sites_;
  std::vector<bool> stalled_;  // By probe.
  Nanos job_cpu_ns_ = 0;
  Nanos last_tick_ns_ = 0;
  std::optional<Gap> lifecycle_gap_;
};

}  // namespace torchbpf

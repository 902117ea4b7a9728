// Takes looks at a job.
#pragma once

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/host_events.h"
#include "capture/wait_tracker.h"
#include "kernel/probes.h"
#include "kernel/tracer.h"
#include "runtimes/runtime.h"

namespace torchbpf {

absl::Status CheckProc();

// Checks that `pid` can be watched, and gives the process of a thread's id.
absl::StatusOr<int> ResolvePid(int pid);

// A thread that keeps waking on one line. Only the syscall programs can tell whether that is one long wait.
struct Doubt {
  int tid = 0;
  Nanos in_place_since = 0;
  uint64_t switches = 0;
  bool retries = false;  // It is a wait with a timeout, which is seen to go on only while they are attached.
  uint64_t place = 0;
};

class Capturer {
 public:
  // Follows `pids` and their descendants. `budget_share` is the part of the job's CPU time that probes may take.
  static absl::StatusOr<std::unique_ptr<Capturer>> Attach(const std::vector<int>& pids, double budget_share,
                                                          bool with_profiler = false);

  // Nothing is attached to the job until one of these is called. They return once the probes are armed.
  void ArmSyscalls();
  void ArmEverything();

  // Looks have the connections to other hosts only where some rank is unseen, unless this is on.
  void ListAllConnections(bool on) { all_connections_ = on; }

  // The look has no threads once the job has ended.
  absl::StatusOr<Look> TakeLook();

  // Empties the kernel's buffers, and holds the probes to their budget, between looks. Cheap.
  void Tick();

  // Sleeps for at most `duration`, and for less if a probe is so new that its rate is not known. Then ticks.
  void Rest(Nanos duration);

  // For the daemon, which attaches no uprobe, and the syscall programs only in spells.
  void FollowLifecycle();
  void TraceSyscalls(bool on);
  Tracer& tracer() { return *tracer_; }
  Scene& scene() { return scene_; }
  const std::vector<Doubt>& doubts() const { return doubts_; }

  std::vector<ProbeStatus> ProbeStatuses() const { return probes_.Statuses(); }

  // Whether some thread of the last look could yet turn out to be polling for a lock file.
  bool undecided() const { return undecided_; }

 private:
  Capturer(std::unique_ptr<Tracer> tracer, double budget_share);

  absl::Status UpdateScene();
  std::vector<SeenThread> ExplainThreads();
  void PlanProbes(const Look& look);
  void ListGaps(Look& look);
  void AddHostEvents(Look& look);

  std::unique_ptr<Tracer> tracer_;
  Probes probes_;
  BinaryCache binaries_;
  Scene scene_;
  std::vector<std::unique_ptr<Runtime>> runtimes_ = MakeRuntimes();
  WaitTracker tracker_;
  HostEvents host_events_;

  bool syscalls_armed_ = false;
  bool uprobes_armed_ = false;
  bool undecided_ = false;
  bool all_connections_ = false;
  std::vector<Doubt> doubts_;
  std::vector<ProbeSite> sites_;
  std::vector<bool> stalled_ = std::vector<bool>(PROBE_COUNT);
  double cores_in_use_ = 0;
  Nanos job_cpu_ns_ = 0;
  Nanos last_tick_ns_ = 0;
  std::optional<Gap> lifecycle_gap_;
};

}  // namespace torchbpf

// Inspects a job through a Target, and through nothing else.
#pragma once

#include <optional>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "capture/inspection_budget.h"
#include "capture/masking.h"
#include "capture/wait_tracker.h"
#include "runtimes/readings.h"
#include "torchbpf/suspected_poll.h"

namespace torchbpf {

class InspectionReader {
 public:
  InspectionReader(Target& target, std::vector<Runtime> runtimes, bool stacks_only = false);

  // Inspections have the connections to other hosts only where some rank is unseen, unless this is on.
  void ListAllConnections(bool on) { all_connections_ = on; }

  void SetLimits(InspectionLimits limits) { limits_ = std::move(limits); }
  void SetUserCode(UserCode user_code) { job_.user_code = std::move(user_code); }

  // Moves exits and the probes' records from the target to the job. Cheap, and needed between inspections too.
  void TakeEvents();
  // Those of whole processes, since the last call.
  std::vector<exit_record> TakeProcessExits() { return std::exchange(process_exits_, {}); }

  // The inspection has no threads once the job has ended.
  absl::StatusOr<Inspection> Read();

  // The rest are about the last inspection.
  std::vector<ProbeSite> ProbeSites() const;
  const Readings& readings() const { return *readings_; }
  const std::vector<SuspectedPoll>& suspected_polls() const { return suspected_polls_; }
  // Whether some thread could yet turn out to be polling for a lock file.
  bool undecided() const { return undecided_; }
  double cores_in_use() const { return cores_in_use_; }

 private:
  absl::Status UpdateJob();
  std::vector<SeenThread> ExplainThreads();
  void FollowRelays(std::vector<SeenThread>& seen);
  void TrackThreads(Inspection& inspection);
  SeenThread Explain(const ThreadView& thread);
  Process Describe(const ProcessView& process, bool rests) const;
  void AddHostEvents(Inspection& inspection);
  void ListGaps(Inspection& inspection) const;

  std::vector<Runtime> runtimes_;
  std::vector<Probe> probes_;
  std::vector<WaitRecogniser> recognisers_;  // The highest layer first.
  BinaryCache binaries_;
  JobView job_;
  std::optional<Readings> readings_;
  InspectionLimits limits_;
  std::optional<InspectionBudget> budget_;
  WaitTracker tracker_;
  InspectionMasker masker_;

  bool all_connections_ = false;
  size_t devices_seen_ = 0;
  bool undecided_ = false;
  std::vector<SuspectedPoll> suspected_polls_;
  std::vector<exit_record> process_exits_;
  double cores_in_use_ = 0;
};

}  // namespace torchbpf

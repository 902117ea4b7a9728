// Gives the monitor its inspections from the running machine.
#pragma once

#include <memory>
#include <optional>

#include "daemon/discovery.h"
#include "daemon/host_source.h"
#include "host/capturer.h"
#include "torchbpf/engine.h"

namespace torchbpf {
class ProfileRecorder;
}

namespace torchbpf::engine {

absl::StatusOr<std::unique_ptr<Capturer>> AttachTo(const JobOptions& job, const Hooks& hooks,
                                                   bool with_profiler = false);

class LiveSource : public HostSource {
 public:
  // With a recorder, the inspections go through it. Both have to outlive the source.
  explicit LiveSource(Capturer& capturer, ProfileRecorder* recorder = nullptr)
      : capturer_(capturer), recorder_(recorder) {}

  std::string Host() const override;
  absl::StatusOr<Inspection> TakeInspection() override;
  OpenQuestions Questions() const override;
  std::optional<int> WaitStatusOf(int pid) const override;
  absl::StatusOr<ThreadScan> ScanThreads() override;
  std::map<int, int64_t> CountSteps() override;
  void FollowLifecycle() override { capturer_.FollowLifecycle(); }
  void ArmEverything() override { capturer_.ArmEverything(); }
  void Trace(Traces traces) override { capturer_.Trace(traces); }
  void ArmOnlyHistories(bool on) override { capturer_.ArmOnlyHistories(on); }
  void ListAllConnections(bool on) override { capturer_.ListAllConnections(on); }
  uint64_t LostEvents() const override;
  std::vector<exit_record> TakeProcessExits() override { return capturer_.TakeProcessExits(); }
  uint64_t MemoryOutsideHeap() const override;

  // For incidents and metrics. Inspections then say whose each process is, and count the ranks' steps.
  void NoteOwners() { notes_owners_ = true; }
  // For the daemon, which needs BPF. It notes owners, and with `discover` its scans find the host's jobs.
  void ServeHost(bool discover);

  // Sleeps for at most `duration`, or until `wakes` can be read. Then it empties the kernel's buffers, and holds the
  // probes to their budget.
  void Rest(Nanos duration, int wakes);

 private:
  Capturer& capturer_;
  ProfileRecorder* recorder_;
  std::optional<Discovery> discovery_;
  bool notes_owners_ = false;
  uint64_t map_bytes_ = 0;
};

}  // namespace torchbpf::engine

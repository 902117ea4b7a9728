// The two ways of looking at a job: until there is a verdict, or for as long as it runs.
#pragma once

#include <functional>
#include <memory>

#include "capture/capturer.h"
#include "cli/commands.h"

namespace torchbpf {

absl::StatusOr<std::unique_ptr<Capturer>> AttachTo(const CaptureOptions& options);

// Returns once a finding is confirmed or nothing could become one, and at the latest a second past the threshold.
// It plants no uprobes. If the job ends first, the last look has no threads.
absl::StatusOr<Snapshot> ObserveOnce(const CaptureOptions& options);

// For a user who may not load BPF programs. With no pids, it gives all their jobs.
absl::StatusOr<Snapshot> ObserveThroughDaemon(const CaptureOptions& options);

struct FollowHooks {
  std::function<void()> on_armed = [] {};
  std::function<bool()> job_ended = [] { return false; };
  bool status_line = true;
};

// Prints each change of the findings until the job ends or we are told to stop. Returns the exit status.
absl::StatusOr<int> Follow(const CaptureOptions& options, const ReportOptions& output, const FollowHooks& hooks);

}  // namespace torchbpf

// The two ways of looking at a job: until there is a verdict, or for as long as it runs.
#pragma once

#include "cli/commands.h"
#include "cli/live_source.h"
#include "cli/watch_printer.h"

namespace torchbpf {

// Returns once a finding is confirmed or nothing could become one, and at the latest a second past the threshold.
// It plants no uprobes. If the job ends first, the last look has no threads.
absl::StatusOr<Snapshot> ObserveOnce(const CaptureOptions& options);
// The same, without asking the daemon first.
absl::StatusOr<Snapshot> ObserveDirectly(const CaptureOptions& options);

// For `dump` and `slow`, which can find the job themselves. They try the daemon and sudo before they do without BPF.
absl::StatusOr<Snapshot> ObserveForSaving(CaptureOptions capture, const DumpOptions& options);

// That of one of those two, which writes the snapshot to standard output. `time` is the duration or the threshold.
std::vector<std::string> SavingCommand(const std::string& program, bool slow, Nanos time);

// For a user who may not load BPF programs. With no pids, it gives all their jobs.
absl::StatusOr<Snapshot> ObserveThroughDaemon(const CaptureOptions& options);

// Prints each change of the findings until the job ends or we are told to stop. Returns the exit status.
absl::StatusOr<int> Follow(const CaptureOptions& options, const ReportOptions& output, const FollowHooks& hooks);

}  // namespace torchbpf

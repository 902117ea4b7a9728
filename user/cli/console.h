// Reports go to standard output. Everything else goes to standard error.
#pragma once

#include <span>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "cli/commands.h"
#include "torchbpf/finding.h"

namespace torchbpf {

absl::Status Print(absl::string_view text);
absl::Status PrintReport(const Report& report, const ReportOptions& options, std::span<const int> finding_ids = {});

// In any format, at the snapshot's threshold, and redacted if that is asked for. Returns the exit status.
absl::StatusOr<int> PrintVerdict(Snapshot snapshot, const ReportOptions& asked);

// One line for the user, after the program's name.
void Say(absl::string_view message);

// Keeps a line at the bottom of a terminal until the next output. An empty one removes it.
void ShowStatus(absl::string_view status);

// Makes SIGINT, SIGTERM and SIGHUP ask for an orderly end.
void CatchStopSignals();
bool StopRequested();

// Takes the numbers of those that are closed. A file that got one would receive our messages.
void ReserveStandardStreams();

}  // namespace torchbpf

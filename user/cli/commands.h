// The commands. Each returns its exit status, or an error that main prints before it exits with 2.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "redact/key.h"
#include "torchbpf/engine.h"

namespace torchbpf {

using engine::JobOptions;

inline constexpr Nanos kDefaultDuration = 10 * kSecond;

enum class Format { kText, kJson, kDot, kHtml };

struct ReportOptions {
  Format format = Format::kText;
  bool all_threads = false;
  bool stacks = false;
  bool rendered = false;  // JSON has the text and the page too.
  UserCode user_code;
  std::optional<RedactionKey> redaction;  // For the files that a command writes too.
  std::shared_ptr<const Pace> baseline;   // An earlier recording to compare with.

  // A library's idle thread is shown, or may turn out to be the user's.
  bool needs_all_threads() const { return all_threads || !user_code.paths.empty() || user_code.rules; }
};

// For `run` and `watch`.
struct ActingOptions {
  engine::Actions actions;
  std::string listen;
};

struct RunOptions {
  std::vector<std::string> command;
  bool cupti = false;
  int kill_status = 124;  // As timeout has it.
};

struct WatchOptions {
  bool once = false;
  std::string flamegraph;  // Where to write one at the end, if anywhere.
};

struct FlamegraphOptions {
  std::vector<std::string> snapshots;  // To draw in place of a recording.
  std::string output;
  Nanos duration = kDefaultDuration;
  bool wall = false;
  bool merge_ranks = false;
  bool all_threads = false;
  bool python_only = false;
};

struct DumpOptions {
  bool all = false;
  std::string slurm_job;
  std::string output;
  bool slow = false;  // Record timelines, for `duration`.
  Nanos duration = kDefaultDuration;
};

struct IncidentsOptions {
  std::string which;  // A pid of the job, or a file's name. Empty for all.
  std::string slurm_job;
  std::string state_dir;  // Empty to ask the daemon.
  std::string output;
  bool all = false;
  bool last = false;
};

struct GatherOptions {
  std::string slurm_job;
  std::string hosts;
  std::string shell;
  std::string program;
  std::string folder;
  Nanos threshold = engine::kDefaultThreshold;
  Nanos timeout = 0;    // For the usual one.
  size_t parallel = 0;  // 0 leaves it to gather.
  bool incidents = false;
  bool slow = false;
  Nanos duration = kDefaultDuration;
  UserCode user_code;
};

// For a command whose last step gave `status`.
inline absl::StatusOr<int> ExitWith(const absl::Status& status, int exit_status = 0) {
  return status.ok() ? absl::StatusOr<int>(exit_status) : status;
}

absl::StatusOr<int> Incidents(const IncidentsOptions& options, const std::string& socket, const ReportOptions& report);
absl::StatusOr<int> Flamegraph(const JobOptions& job, const FlamegraphOptions& options);
absl::StatusOr<int> Watch(const JobOptions& job, const WatchOptions& options, const ReportOptions& report,
                          const ActingOptions& acting = {});
absl::StatusOr<int> Run(const RunOptions& options, const ActingOptions& acting, JobOptions capture,
                        const ReportOptions& report);
absl::StatusOr<int> Dump(const JobOptions& job, const DumpOptions& options, const ReportOptions& asked);
absl::StatusOr<int> Slow(const JobOptions& job, const DumpOptions& options, const ReportOptions& asked);
absl::StatusOr<int> Gather(const GatherOptions& options, const ReportOptions& report);
// A threshold of 0 stands for the one that the snapshots were taken with.
absl::StatusOr<int> AnalyzeFiles(const std::vector<std::string>& paths, Nanos threshold, const ReportOptions& report);
// One file gives the file `output`. Several, or a folder, give a folder with a file for each.
absl::StatusOr<int> RedactFiles(const std::vector<std::string>& paths, Nanos threshold, const std::string& output,
                                const ReportOptions& report);
absl::StatusOr<int> Ps(const JobOptions& options, Format format);
absl::StatusOr<int> Doctor(const JobOptions& job);
absl::StatusOr<int> Demo(const std::string& python, const ReportOptions& report);

}  // namespace torchbpf

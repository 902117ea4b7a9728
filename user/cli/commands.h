// The commands. Each returns its exit status, or an error that main prints before it exits with 2.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/options.h"
#include "rules/user_code.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr Nanos kDefaultThreshold = 10 * kSecond;
inline constexpr Nanos kDefaultDuration = 10 * kSecond;
inline constexpr double kDefaultBudget = 0.005;

enum class Format { kText, kJson, kDot, kHtml };

struct ReportOptions {
  Format format = Format::kText;
  bool all_threads = false;
  bool stacks = false;
  UserCode user_code;
};

struct CaptureOptions {
  std::vector<int> pids;
  Nanos threshold = kDefaultThreshold;
  double budget = kDefaultBudget;       // A share of the job's CPU time.
  std::string socket = kDefaultSocket;  // Where to ask, if we may not look ourselves.
  std::string flamegraph;               // Where to write one at the end, if anywhere.
  bool for_merging = false;
  bool profiles = false;  // The profiler is needed even without a flame graph.
  UserCode user_code;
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
  Nanos threshold = kDefaultThreshold;
  Nanos timeout = 0;  // For the usual one.
  size_t parallel = 128;
  bool incidents = false;
  bool slow = false;
  Nanos duration = kDefaultDuration;
};

absl::StatusOr<int> RunDaemon(const DaemonOptions& options);
absl::StatusOr<int> Incidents(const IncidentsOptions& options, const std::string& socket, const ReportOptions& report);
absl::StatusOr<int> Flamegraph(CaptureOptions capture, const FlamegraphOptions& options);
absl::StatusOr<int> Watch(const CaptureOptions& capture, const ReportOptions& report);
absl::StatusOr<int> WatchOnce(const CaptureOptions& capture, const ReportOptions& report);
absl::StatusOr<int> Run(const std::vector<std::string>& command, bool cupti, CaptureOptions capture,
                        const ReportOptions& report);
absl::StatusOr<int> Dump(CaptureOptions capture, const DumpOptions& options);
absl::StatusOr<int> Slow(CaptureOptions capture, const DumpOptions& options, const ReportOptions& report);
absl::StatusOr<int> Gather(const GatherOptions& options, const ReportOptions& report);
// A threshold of 0 stands for the one that the snapshots were taken with.
absl::StatusOr<int> AnalyzeFiles(const std::vector<std::string>& paths, Nanos threshold, const ReportOptions& report);
absl::StatusOr<int> Ps(const std::string& socket, Format format);
absl::StatusOr<int> Doctor(const std::vector<int>& pids);
absl::StatusOr<int> Demo(const std::string& python, const ReportOptions& report);

}  // namespace torchbpf

// The commands. Each returns its exit status, or an error that main prints before it exits with 2.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "daemon/owners_socket.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr Nanos kDefaultThreshold = 10 * kSecond;
inline constexpr double kDefaultBudget = 0.005;

enum class Format { kText, kJson, kDot, kHtml };

struct ReportOptions {
  Format format = Format::kText;
  bool all_threads = false;
  bool stacks = false;
};

struct CaptureOptions {
  std::vector<int> pids;
  Nanos threshold = kDefaultThreshold;
  double budget = kDefaultBudget;       // A share of the job's CPU time.
  std::string socket = kDefaultSocket;  // Where to ask, if we may not look ourselves.
  std::string flamegraph;               // Where to write one at the end, if anywhere.
  bool for_merging = false;
};

struct FlamegraphOptions {
  std::vector<std::string> snapshots;  // To draw in place of a recording.
  std::string output;
  Nanos duration = 10 * kSecond;
  bool wall = false;
  bool merge_ranks = false;
  bool all_threads = false;
};

struct DumpOptions {
  bool all = false;
  std::string slurm_job;
  std::string output;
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
};

struct DaemonOptions {
  std::string listen = "127.0.0.1:9877";
  std::string state_dir = "/var/lib/torchbpf";
  std::string socket = kDefaultSocket;
  std::string on_finding;
  bool json = true;  // What that command is given.
  Nanos threshold = 120 * kSecond;
  uint64_t max_disk = uint64_t{256} << 20;
};

absl::StatusOr<int> Daemon(const DaemonOptions& options);
absl::StatusOr<int> Flamegraph(CaptureOptions capture, const FlamegraphOptions& options);
absl::StatusOr<int> Watch(const CaptureOptions& capture, const ReportOptions& report);
absl::StatusOr<int> WatchOnce(const CaptureOptions& capture, const ReportOptions& report);
absl::StatusOr<int> Run(const std::vector<std::string>& command, bool cupti, CaptureOptions capture,
                        const ReportOptions& report);
absl::StatusOr<int> Dump(CaptureOptions capture, const DumpOptions& options);
absl::StatusOr<int> Gather(const GatherOptions& options, const ReportOptions& report);
// A threshold of 0 stands for the one that the snapshots were taken with.
absl::StatusOr<int> AnalyzeFiles(const std::vector<std::string>& paths, Nanos threshold, const ReportOptions& report);
absl::StatusOr<int> Doctor(const std::vector<int>& pids);
absl::StatusOr<int> Demo(const std::string& python, const ReportOptions& report);

}  // namespace torchbpf

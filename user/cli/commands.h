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
};

struct FlamegraphOptions {
  std::string snapshot;  // To draw in place of a recording.
  std::string output;
  Nanos duration = 10 * kSecond;
  bool wall = false;
  bool merge_ranks = false;
  bool all_threads = false;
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
absl::StatusOr<int> Dump(CaptureOptions capture, bool all, const std::string& path);
// A threshold of 0 stands for the one that the snapshot was taken with.
absl::StatusOr<int> AnalyzeFile(const std::string& path, Nanos threshold, const ReportOptions& report);
absl::StatusOr<Snapshot> LoadSnapshot(const std::string& path);
absl::StatusOr<int> Doctor(const std::vector<int>& pids);
absl::StatusOr<int> Demo(const std::string& python, const ReportOptions& report);

}  // namespace torchbpf

// The part of `run` that stays with the job. It never waits for a file system, for its output or for the watcher.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/acting.h"
#include "cli/child.h"
#include "cli/job_ender.h"
#include "cli/signal_relay.h"

namespace torchbpf {

// The one byte that the watcher is sent, when the job has ended.
enum class JobNews : char { kNone, kSucceeded, kFailed };

enum class WatcherNews : char {
  kArmed = 'a',
  kHealth = 'h',     // With the hang and the metrics.
  kEndTheJob = 'e',  // With the hang and the pids.
  kBusy = 'b',       // It is waiting for the --on-finding command.
};

void TellSupervisor(int channel, WatcherNews news, const std::vector<absl::string_view>& texts);

class Supervisor {
 public:
  struct Watcher {
    UniqueFd channel;
    int pid = 0;  // 0 for a thread.
  };

  // `server` may be null. `mark` is as for the JobEnder.
  Supervisor(Child& job, SignalRelay& relay, Watcher watcher, HealthServer* server, std::string mark)
      : job_(job), relay_(relay), watcher_(std::move(watcher)), server_(server), mark_(std::move(mark)) {}

  // Returns the status to exit with, once the job has ended and the watcher has finished.
  int Run(int kill_status);

 private:
  void Step();
  void Listen();
  void OnNews(absl::string_view packed);
  void Reap();
  void TendEnder();

  Child& job_;
  SignalRelay& relay_;
  Watcher watcher_;
  HealthServer* server_;
  std::string mark_;
  Nanos started_at_ = MonotonicNow();
  std::string received_;
  std::optional<int> status_;  // The job's.
  std::optional<JobEnder> ender_;
  bool ending_ = false;
  Nanos heard_at_ = 0;  // From the watcher, or of the job's end.
};

}  // namespace torchbpf

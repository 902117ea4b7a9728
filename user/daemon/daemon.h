// The daemon's loop: its log, its metrics and its answers to users, around a Responder.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "daemon/host_source.h"
#include "daemon/metrics.h"
#include "daemon/options.h"
#include "daemon/own_folder.h"
#include "daemon/owners_socket.h"
#include "daemon/responder.h"
#include "monitor/daemon_mode.h"
#include "monitor/monitor.h"

namespace torchbpf {

class Daemon : private MonitorClient {
 public:
  struct Console {
    std::function<void(absl::string_view line)> log;
    std::function<bool()> stop_requested;
  };

  // The references have to outlive it.
  Daemon(const DaemonOptions& options, HostSource& source, OwnFolder folder, Metrics& metrics, OwnersSocket socket,
         Console console);

  // Until a stop is requested, or the source has failed for long.
  absl::Status Run();

 private:
  absl::Status OnInspection(const Monitor& monitor, const Changes& changes) override;
  absl::Status Wait(Monitor& monitor, Nanos until) override;
  absl::Status OnFailure(const absl::Status& error) override;
  bool ShouldStop() override { return console_.stop_requested() || !fatal_.ok(); }

  void LogJobs(const std::map<std::string, WatchedJob>& before);
  void LogEnds(const Monitor& monitor, const HangChanges& changes);
  void CheckFolder();
  Nanos ServeIncidents();

  const DaemonOptions& options_;
  HostSource& source_;
  OwnFolder folder_;
  IncidentStore store_{folder_};
  Metrics& metrics_;
  OwnersSocket socket_;
  Console console_;
  SystemClock clock_;
  DaemonMode mode_{source_, clock_, options_.threshold};
  Responder responder_;
  std::map<int, std::set<std::string>> jobs_of_hang_;
  Totals totals_;
  Nanos answered_at_ = 0;
  Nanos next_incident_read_ = 0;
  Nanos failed_at_ = 0;
  Nanos next_check_ = 0;
  absl::Status fatal_;
};

}  // namespace torchbpf

// What the daemon does about what its monitor finds: the log, incidents, the hook and metrics.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "daemon/hook.h"
#include "daemon/host_source.h"
#include "daemon/incidents.h"
#include "daemon/job_logs.h"
#include "daemon/jobs.h"
#include "daemon/metrics.h"
#include "daemon/options.h"
#include "daemon/owners_socket.h"
#include "daemon/recorder.h"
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
  Daemon(const DaemonOptions& options, HostSource& source, IncidentStore store, Metrics& metrics, OwnersSocket socket,
         Console console);

  // Until a stop is requested, or the source has failed for long.
  absl::Status Run();

 private:
  absl::Status OnLook(const Monitor& monitor, const Changes& changes) override;
  absl::Status Wait(Monitor& monitor, Nanos until) override;
  absl::Status OnFailure(const absl::Status& error) override;
  bool ShouldStop() override { return console_.stop_requested() || !fatal_.ok(); }

  void UpdateJobs(const Look& look);
  void LogEnds(const Monitor& monitor, const HangChanges& changes);
  void TakeExits(const Snapshot& history);
  void CallHook(const Snapshot& incident, FindingKind kind, const std::string& path);
  void AdvanceHook();
  void TendStore();
  Nanos ServeIncidents();

  const DaemonOptions& options_;
  HostSource& source_;
  IncidentStore store_;
  Metrics& metrics_;
  OwnersSocket socket_;
  Console console_;
  SystemClock clock_;
  DaemonMode mode_{source_, clock_, options_.threshold};
  Hook hook_{options_.on_finding};
  Jobs jobs_;
  JobLogs logs_;
  Recorder recorder_;
  std::map<int, std::set<std::string>> jobs_of_hang_;
  Totals totals_;
  Nanos answered_at_ = 0;
  Nanos next_incident_read_ = 0;
  Nanos failed_at_ = 0;
  Nanos next_save_ = 0;
  absl::Status fatal_;
};

}  // namespace torchbpf

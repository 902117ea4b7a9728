// What the daemon, `run` and `watch` all do about what their monitor finds: save incidents, and run the hook.
#pragma once

#include <functional>
#include <map>
#include <string>

#include "daemon/hook.h"
#include "daemon/host_source.h"
#include "daemon/job_logs.h"
#include "daemon/metrics.h"
#include "daemon/recorder.h"
#include "monitor/monitor.h"

namespace torchbpf {

class Responder {
 public:
  // `source` and `store` have to outlive it, and `store` may be null. If the listener has an `on_finding`, it is for
  // that to call Announce.
  Responder(HostSource& source, IncidentStore* store, HookOptions hook, const Recorder::Listener& listener);

  // Call these two for each inspection, in this order. `report` is on that inspection, and `waiting` is as for the
  // Recorder.
  void TakeIn(const Snapshot& history);
  HostState Respond(const Monitor& monitor, const HangChanges& changes, const Report& report,
                    const std::vector<int>& waiting);

  // Between inspections. Returns when it is next due.
  Nanos Tend(const Snapshot& history);
  Nanos next_inspection() const { return recorder_.next_inspection(); }

  void Announce(const Snapshot& incident, FindingKind kind, const std::string& path);
  void Announce(const Report& report, FindingKind kind, const std::string& path);
  bool announcing() const { return hook_.waiting() + hook_.running() > 0; }

  // These two are for the end. Once `hurry` is true, which is asked often, the commands get only a few seconds more.
  void SaveDeaths(const Snapshot& history);
  void AwaitHook(const std::function<bool()>& hurry);

  const Jobs& jobs() const { return jobs_; }
  Recorder& recorder() { return recorder_; }

 private:
  Recorder::Listener ListenerOfRecorder(Recorder::Listener listener, bool saves);
  void TakeExits(const Snapshot& history);
  void AdvanceHook();

  HostSource& source_;
  std::function<void(absl::string_view line)> log_;
  Hook hook_;
  Jobs jobs_;
  JobLogs logs_;
  Recorder recorder_;
  std::map<std::string, Nanos> still_;
  Nanos next_save_ = 0;
};

}  // namespace torchbpf

// What `watch` and `run` print while their monitor runs.
#pragma once

#include <functional>
#include <set>
#include <string>

#include "base/time.h"
#include "cli/commands.h"
#include "cli/live_source.h"
#include "monitor/monitor.h"

namespace torchbpf {

struct FollowHooks {
  std::function<void()> on_armed = [] {};
  std::function<bool()> job_ended = [] { return false; };
  bool status_line = true;
};

class WatchPrinter : public MonitorClient {
 public:
  // All four have to outlive it.
  WatchPrinter(LiveSource& source, const CaptureOptions& options, const ReportOptions& output, const FollowHooks& hooks)
      : source_(source), options_(options), output_(output), hooks_(hooks) {}

  absl::Status OnLook(const Monitor& monitor, const Changes& changes) override;
  absl::Status Wait(Monitor& monitor, Nanos until) override;
  bool ShouldStop() override;
  bool JobHasEnded() override { return hooks_.job_ended(); }

 private:
  absl::Status PrintChanges(const Report& report, const HangChanges& changes);

  LiveSource& source_;
  const CaptureOptions& options_;
  const ReportOptions& output_;
  const FollowHooks& hooks_;
  Nanos start_ = MonotonicNow();
  bool armed_ = false;
  bool said_still_ = false;
  std::set<std::string> probes_said_off_;
};

}  // namespace torchbpf

#include "daemon/responder.h"

#include "absl/time/clock.h"
#include "analysis/analysis.h"
#include "base/text.h"
#include "daemon/standstills.h"
#include "monitor/timing.h"

namespace torchbpf {
namespace {

constexpr Nanos kHooksFinishWithin = 5 * kSecond;

}  // namespace

Responder::Responder(HostSource& source, IncidentStore* store, HookOptions hook, const Recorder::Listener& listener)
    : source_(source),
      log_(listener.log),
      hook_(std::move(hook)),
      recorder_(store, jobs_, ListenerOfRecorder(listener, store != nullptr)) {}

Recorder::Listener Responder::ListenerOfRecorder(Recorder::Listener listener, bool saves) {
  // Each of its lines says where an incident has gone.
  if (!saves) listener.log = [](absl::string_view /*line*/) {};
  if (!listener.on_finding) {
    listener.on_finding = [this](const Snapshot& incident, FindingKind kind, const std::string& path) {
      Announce(incident, kind, path);
    };
  }
  return listener;
}

void Responder::Announce(const Snapshot& incident, FindingKind kind, const std::string& path) {
  if (hook_.wanted()) Announce(Analyze(incident, incident.threshold_ns), kind, path);
}

void Responder::Announce(const Report& report, FindingKind kind, const std::string& path) {
  hook_.Add(report, kind, path);
  AdvanceHook();
}

void Responder::AdvanceHook() {
  for (const std::string& failure : hook_.Advance()) log_("the --on-finding command " + failure);
}

void Responder::TakeExits(const Snapshot& history) {
  const Nanos offset = absl::GetCurrentTimeNanos() - MonotonicNow();
  for (const exit_record& exit : source_.TakeProcessExits()) {
    recorder_.OnExit(history, exit, (static_cast<Nanos>(exit.time_ns) + offset) / kMillisecond,
                     std::bind_front(&JobLogs::LastError, &logs_));
  }
}

void Responder::TakeIn(const Snapshot& history) {
  TakeExits(history);
  jobs_.Update(history.inspections.back());
  logs_.Update(history.inspections.back(), jobs_);
}

HostState Responder::Respond(const Monitor& monitor, const HangChanges& changes, const Report& report,
                             const std::vector<int>& waiting) {
  const Inspection& inspection = monitor.history().inspections.back();
  still_ = StillJobs(inspection, report, jobs_);
  recorder_.OnInspection(monitor.history(), monitor.hangs(), changes, still_, waiting);
  return {inspection, report, jobs_, monitor.hangs(), still_};
}

Nanos Responder::Tend(const Snapshot& history) {
  AdvanceHook();
  TakeExits(history);
  if (MonotonicNow() >= next_save_) {
    recorder_.SaveKept();
    next_save_ = MonotonicNow() + timing::kBetweenTriesToSave;
  }
  return hook_.waiting() > 0 ? MonotonicNow() + timing::kQuickInspection : kNever;
}

void Responder::SaveDeaths(const Snapshot& history) {
  TakeExits(history);
  recorder_.Finish();
}

void Responder::AwaitHook(const std::function<bool()>& hurry) {
  // A command that cannot be started would be tried for ever.
  Nanos deadline = MonotonicNow() + Hook::kTimeLimit + kHooksFinishWithin;
  for (AdvanceHook(); announcing() && MonotonicNow() < deadline; AdvanceHook()) {
    if (hurry()) deadline = std::min(deadline, MonotonicNow() + kHooksFinishWithin);
    SleepFor(timing::kQuickInspection);
  }
  if (announcing()) {
    log_(absl::StrCat("the --on-finding command was cut short for ", Count(hook_.waiting() + hook_.running(), "hang")));
  }
}

}  // namespace torchbpf

#include "daemon/daemon.h"

#include <malloc.h>

#include <algorithm>
#include <cstdlib>
#include <set>

#include "absl/strings/str_cat.h"
#include "daemon/answers.h"
#include "monitor/timing.h"
#include "report/text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr Nanos kBetweenComplaints = 60 * kSecond;

}  // namespace

Daemon::Daemon(const DaemonOptions& options, HostSource& source, OwnFolder folder, Metrics& metrics,
               OwnersSocket socket, Console console)
    : options_(options),
      source_(source),
      folder_(std::move(folder)),
      metrics_(metrics),
      socket_(std::move(socket)),
      console_(std::move(console)),
      responder_(source, &store_, {.command = options.on_finding, .json = options.json}, {.log = console_.log}) {}

absl::Status Daemon::Run() {
  Monitor monitor(mode_, source_, clock_, *this);
  absl::Status status = monitor.Run();
  responder_.SaveDeaths(monitor.history());
  responder_.AwaitHook([] { return true; });
  return status.ok() ? fatal_ : status;
}

absl::Status Daemon::OnFailure(const absl::Status& error) {
  ++totals_.failed_inspections;
  if (failed_at_ == 0 || clock_.Now() - failed_at_ > kBetweenComplaints) {
    console_.log(absl::StrCat(error.message(), " Trying again."));
    failed_at_ = clock_.Now();
  }
  SleepFor(timing::kRetryAfterFailure);
  return absl::OkStatus();
}

void Daemon::CheckFolder() {
  if (clock_.Now() < next_check_) return;
  next_check_ = clock_.Now() + timing::kBetweenTriesToSave;
  // systemd lets a service write only to the very folder that it has made for it, and makes that again at a restart.
  if (std::getenv("INVOCATION_ID") != nullptr && !store_.has_unsaved() && folder_.IsLost()) {
    fatal_ =
        absl::UnavailableError(absl::StrCat(options_.state_dir, " was removed, and only a restart can make it again."));
  }
}

// Returns when the next request may be served, if one is waiting.
Nanos Daemon::ServeIncidents() {
  for (OwnersSocket::Client& client : socket_.clients()) {
    if (!client.wants_incident()) continue;
    const Nanos start = clock_.Now();
    if (start < next_incident_read_) return next_incident_read_;
    client.answer = AnswerAboutIncidents(store_, client.uid, *client.request);
    next_incident_read_ = start + timing::kPausePerIncidentRead * (clock_.Now() - start);
  }
  return kNever;
}

absl::Status Daemon::Wait(Monitor& monitor, Nanos until) {
  until = std::min(until, responder_.Tend(monitor.history()));
  CheckFolder();
  mode_.InspectBy(responder_.next_inspection());
  totals_.incidents = store_.saved();
  totals_.failed_saves = store_.failures();
  totals_.tracing_ns = mode_.time_traced();
  totals_.lost_events = source_.LostEvents();
  metrics_.Publish(totals_);

  until = std::min({until, ServeIncidents(), responder_.next_inspection()});
  const bool asked = std::ranges::any_of(socket_.clients(), &OwnersSocket::Client::wants_snapshot);
  if (!asked || clock_.Now() < answered_at_ + timing::kBetweenAnswers) {
    socket_.Serve(until);
    return absl::OkStatus();
  }
  absl::Status status = mode_.Scan();  // The job may be too new to have been found.
  if (status.ok()) status = AnswerOwners(monitor, source_, socket_.clients());
  answered_at_ = clock_.Now();
  return status;
}

// One bug in many workers gets one line.
void Daemon::LogEnds(const Monitor& monitor, const HangChanges& changes) {
  std::set<std::tuple<std::string, FindingKind, bool>> said;
  for (const bool died : {false, true}) {
    for (const Hang& hang : died ? changes.ended : changes.cleared) {
      const char* kind = NameOf(hang.finding.kind);
      for (const std::string& job : jobs_of_hang_[hang.id]) {
        if (!said.emplace(job, hang.finding.kind, died).second) continue;
        const char* how =
            hang.finding.in_background ? " died while its main work went on, beside the " : " died hung, in the ";
        console_.log(died ? absl::StrCat("job ", job, how, kind, " in which ", hang.finding.summary)
                          : absl::StrCat("cleared: the ", kind, " in job ", job, ", in which ", hang.finding.summary));
      }
    }
  }
  std::map<int, std::set<std::string>> before = std::exchange(jobs_of_hang_, {});
  for (const int id : changes.unresolved) jobs_of_hang_[id] = before[id];
  for (const Hang& hang : monitor.hangs()) {
    const std::set<std::string> jobs = responder_.jobs().IdsOf(hang.held_up);
    jobs_of_hang_[hang.id] = hang.missed || jobs.empty() ? before[hang.id] : jobs;
  }
}

absl::Status Daemon::OnInspection(const Monitor& monitor, const Changes& changes) {
  const Snapshot& history = monitor.history();
  const Inspection& inspection = history.inspections.back();
  const std::map<std::string, WatchedJob> known = responder_.jobs().by_id();
  responder_.TakeIn(history);
  LogJobs(known);
  mode_.OnProgress(inspection, changes.progress);
  LogEnds(monitor, changes.hangs);
  const Inspection& before = history.inspections.size() > 1 ? history.inspections.end()[-2] : inspection;
  const HostState state = responder_.Respond(monitor, changes.hangs, changes.progress, monitor.progress().waiting());
  for (const int pid : changes.jobs_without_progress) responder_.recorder().SaveShare(history, pid);
  totals_.inspections = monitor.inspections_taken();
  totals_.incidents = store_.saved();
  totals_.failed_saves = store_.failures();
  totals_.other_memory = source_.MemoryOutsideHeap();
  metrics_.Publish(before, state);
  metrics_.Publish(totals_);
  malloc_trim(0);  // The pages that were read from the jobs.
  return absl::OkStatus();
}

void Daemon::LogJobs(const std::map<std::string, WatchedJob>& before) {
  const Jobs& jobs = responder_.jobs();
  for (const auto& [id, job] : jobs.by_id()) {
    if (!before.contains(id)) console_.log("watching " + JobName(job.labels));
  }
  for (const auto& [id, job] : before) {
    if (jobs.by_id().contains(id)) continue;
    const auto merged = std::ranges::find_if(job.pids, [&](int pid) { return jobs.Of(pid) != nullptr; });
    console_.log(absl::StrCat(
        "job ", id, merged != job.pids.end() ? " is part of job " + jobs.Of(*merged)->labels.id : " has ended"));
  }
}

}  // namespace torchbpf

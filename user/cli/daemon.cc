#include <malloc.h>

#include <algorithm>
#include <ctime>

#include "analysis/analysis.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "daemon/discovery.h"
#include "daemon/hook.h"
#include "daemon/incidents.h"
#include "daemon/metrics.h"
#include "daemon/owners_socket.h"
#include "daemon/spells.h"
#include "daemon/standstills.h"
#include "daemon/vigil.h"
#include "report/json.h"
#include "report/text.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/subset.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr Nanos kPulseInterval = 1500 * kMillisecond;  // A deadlock takes two pulses and two looks to find.
constexpr Nanos kSecondLook = 100 * kMillisecond;
constexpr Nanos kDuringSpell = kSecond;
constexpr Nanos kBetweenAnswers = 2 * kSecond;
constexpr size_t kLooksKept = 4;

class Watchman {
 public:
  Watchman(const DaemonOptions& options, Capturer& capturer, IncidentStore store, Metrics& metrics, OwnersSocket socket)
      : options_(options),
        capturer_(capturer),
        store_(std::move(store)),
        metrics_(metrics),
        socket_(std::move(socket)) {}

  absl::Status Run() {
    capturer_.FollowLifecycle();
    absl::Status status = TakeLook();
    for (Nanos next_pulse = 0; status.ok() && !StopRequested();) {
      if (MonotonicNow() >= next_pulse) {
        status = Pulse();
        next_pulse = MonotonicNow() + kPulseInterval;
      }
      const bool asked = std::ranges::any_of(socket_.clients(), [](const auto& client) { return !client.answer; });
      if (status.ok() && asked && MonotonicNow() >= answered_at_ + kBetweenAnswers) status = AnswerOwners();
      if (status.ok() && MonotonicNow() >= vigil_.next_look()) status = TakeLook();
      socket_.Serve(std::min(next_pulse, vigil_.next_look()));
    }
    return status;
  }

 private:
  absl::Status Pulse() {
    capturer_.Tick();
    const absl::StatusOr<std::vector<pulse_record>> pulses = capturer_.tracer().ListPulses();
    if (!pulses.ok()) return pulses.status();
    const Nanos now = MonotonicNow();
    for (const int pid : discovery_.Update(*pulses)) {
      capturer_.tracer().Watch(pid);
      vigil_.LookBy(now);
    }
    vigil_.OnPulse(now, *pulses);
    for (const std::string& failure : hook_.Reap()) Say("the --on-finding command " + failure);
    totals_.tracing_ns = spells_.total(now);
    totals_.lost_events =
        capturer_.tracer().Counter(COUNTER_LOST_EXITS) + capturer_.tracer().Counter(COUNTER_LOST_PROCESSES);
    metrics_.Publish(totals_);
    return absl::OkStatus();
  }

  absl::Status TakeLook() {
    const Nanos cpu_before = ThreadCpuTime();
    absl::StatusOr<Look> taken = capturer_.TakeLook();
    if (!taken.ok()) return taken.status();
    ++totals_.looks;
    std::vector<Look>& looks = history_.looks;
    if (looks.size() == kLooksKept) looks.erase(looks.begin());
    const Look& look = looks.emplace_back(*std::move(taken));
    history_.unix_time = std::time(nullptr);
    UpdateJobs(look);
    std::vector<Finding> findings;
    // What a second look could confirm. Usually that is nothing, and then there is nothing to compare.
    const std::vector<Finding> suspected = Analyze(look, look, options_.threshold).findings;
    if (!suspected.empty() && looks.size() > 1) findings = Analyze(history_, options_.threshold).findings;
    for (const Hang& hang : hangs_.Update(look, std::move(findings), spells_.on())) {
      Say(absl::StrCat("cleared: the ", NameOf(hang.finding.kind), " in job ", hang.job, ", in which ",
                       hang.finding.summary));
    }
    for (Hang& hang : hangs_.standing()) Record(hang);
    for (const int pid : standstills_.Update(look)) SaveShare(pid);
    metrics_.Publish(looks.size() > 1 ? looks.end()[-2] : look, look, jobs_, hangs_.standing());
    metrics_.Publish(totals_);

    const bool was_on = spells_.on();
    spells_.Update(look, capturer_.doubts());
    if (spells_.on() != was_on) capturer_.TraceSyscalls(spells_.on());
    malloc_trim(0);  // The pages that were read from the jobs.
    vigil_.OnLook(look, ThreadCpuTime() - cpu_before);
    if (spells_.on()) vigil_.LookBy(look.time_ns + kDuringSpell);
    if (const std::optional<Nanos> next = standstills_.next()) vigil_.LookBy(std::max(*next, look.time_ns + kSecond));
    // One quick look settles a suspicion. A job that always looks suspicious for an instant must not get more.
    const bool unsettled = hangs_.HasNew(suspected) || std::ranges::any_of(hangs_.standing(), &Hang::missed);
    hurried_ = unsettled && !hurried_;
    if (hurried_) vigil_.LookBy(look.time_ns + kSecondLook);
    return absl::OkStatus();
  }

  void UpdateJobs(const Look& look) {
    const std::map<std::string, WatchedJob> before = jobs_.by_id();
    jobs_.Update(look);
    for (const auto& [id, job] : jobs_.by_id()) {
      if (!before.contains(id)) Say("watching " + JobName(job.labels));
    }
    for (const auto& [id, job] : before) {
      if (jobs_.by_id().contains(id)) continue;
      const auto merged = std::ranges::find_if(job.pids, [&](int pid) { return jobs_.Of(pid) != nullptr; });
      Say(absl::StrCat("job ", id,
                       merged != job.pids.end() ? " is part of job " + jobs_.Of(*merged)->labels.id : " has ended"));
    }
  }

  // The jobs of these processes, and no others.
  Snapshot IncidentOf(const std::set<int>& involved) const {
    std::set<int> pids;
    std::optional<JobLabels> labels;
    for (const int pid : involved) {
      const WatchedJob* job = jobs_.Of(pid);
      if (job == nullptr || pids.contains(pid)) continue;
      pids.insert(job->pids.begin(), job->pids.end());
      if (!labels) labels = job->labels;
    }
    Snapshot incident = Subset(history_, pids);
    incident.job = labels;
    return incident;
  }

  // A save that fails is tried again at each look, for as long as the hang stands.
  void Record(Hang& hang) {
    if (hang.saved || hang.missed) return;
    const Snapshot incident = IncidentOf(hang.pids);
    if (incident.looks.size() < 2 || !incident.job) return;
    hang.job = incident.job->id;
    const char* kind = NameOf(hang.finding.kind);
    const absl::StatusOr<std::string> path =
        store_.Save(absl::StrCat("job", hang.job, "-", kind), SerializeSnapshot(incident));
    hang.saved = path.ok();
    ++(hang.saved ? totals_.incidents : totals_.failed_saves);
    if (std::exchange(hang.announced, true)) {
      if (hang.saved) Say(absl::StrCat("saved the ", kind, " in job ", hang.job, " as ", *path));
      return;
    }
    Say(absl::StrCat(
        kind, " in ", JobName(*incident.job), ": ", hang.finding.summary, ". ",
        hang.saved ? "Read it with: torchbpf analyze " + *path
                   : absl::StrCat("It could not be saved, which will be tried again: ", path.status().message())));
    const Report report = Analyze(incident, options_.threshold);
    const absl::Status started = hook_.Start(
        options_.json ? RenderJson(report, false) : RenderText(report, {}),
        {"TORCHBPF_INCIDENT=" + path.value_or(""), absl::StrCat("TORCHBPF_KIND=", kind), "TORCHBPF_JOB=" + hang.job,
         "TORCHBPF_USER=" + incident.job->user, "TORCHBPF_SLURM_JOB=" + incident.job->slurm_job});
    if (!started.ok()) Say(absl::StrCat("cannot run the --on-finding command: ", started.message()));
  }

  void SaveShare(int pid) {
    const Snapshot share = IncidentOf({pid});
    if (share.looks.size() < 2 || !share.job) return;
    const absl::StatusOr<std::string> path =
        store_.Save(absl::StrCat("job", share.job->id, "-standstill"), SerializeSnapshot(share));
    ++(path.ok() ? totals_.incidents : totals_.failed_saves);
    Say(absl::StrCat(JobName(*share.job), " stands still, and has ranks on other hosts. ",
                     path.ok() ? "Give torchbpf analyze their incidents together with " + *path
                               : absl::StrCat("It could not be saved: ", path.status().message())));
  }

  std::set<int> ProcessesOf(uid_t uid) const {
    std::set<int> pids;
    for (const Process& process : history_.looks.back().processes) {
      if (Owns(uid, process)) pids.insert(process.pid);
    }
    return pids;
  }

  // A process has to be the user's both before and after the looks that they get.
  absl::Status AnswerOwners() {
    absl::Status status = Pulse();
    if (status.ok()) status = TakeLook();
    std::map<uid_t, std::set<int>> owned;
    for (const OwnersSocket::Client& client : socket_.clients()) owned.emplace(client.uid, ProcessesOf(client.uid));
    capturer_.ListAllConnections(true);
    for (int look = 0; look < 2 && status.ok(); ++look) {
      SleepFor(kSecondLook);
      status = TakeLook();
    }
    capturer_.ListAllConnections(false);
    if (!status.ok()) return status;
    for (OwnersSocket::Client& client : socket_.clients()) {
      if (client.answer) continue;
      std::set<int> pids = ProcessesOf(client.uid);
      std::erase_if(pids, [&](int pid) { return !owned[client.uid].contains(pid); });
      Snapshot own{history_.host, history_.unix_time, history_.threshold_ns};
      for (auto look = history_.looks.end() - 2; look != history_.looks.end(); ++look) {
        // The kernel's line on a killed process names it.
        std::erase_if(own.looks.emplace_back(Subset(*look, pids)).host_events,
                      [&](const HostEvent& event) { return client.uid != 0 && event.kind != "port_down"; });
      }
      const bool empty = own.looks[0].threads.empty() || own.looks[1].threads.empty();
      client.answer = empty ? "\n" : SerializeSnapshot(own);
    }
    answered_at_ = MonotonicNow();
    return absl::OkStatus();
  }

  const DaemonOptions& options_;
  Capturer& capturer_;
  IncidentStore store_;
  Metrics& metrics_;
  OwnersSocket socket_;
  Hook hook_{options_.on_finding};
  Vigil vigil_{options_.threshold};
  Spells spells_{options_.threshold};
  Standstills standstills_{options_.threshold};
  Discovery discovery_;
  Jobs jobs_;
  Hangs hangs_;
  Snapshot history_{.host = HostName(), .threshold_ns = options_.threshold};
  Totals totals_;
  Nanos answered_at_ = 0;
  bool hurried_ = false;
};

}  // namespace

absl::StatusOr<int> Daemon(const DaemonOptions& options) {
  CatchStopSignals();
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer = Capturer::Attach({}, kDefaultBudget);
  if (!capturer.ok()) return capturer.status();
  if (const absl::Status status = CheckProc(); !status.ok()) return status;
  absl::StatusOr<IncidentStore> store = IncidentStore::Open(options.state_dir, options.max_disk);
  if (!store.ok()) return store.status();
  const absl::StatusOr<std::unique_ptr<Metrics>> metrics = Metrics::Serve(options.listen);
  if (!metrics.ok()) return metrics.status();
  absl::StatusOr<OwnersSocket> socket = options.socket.empty() ? OwnersSocket() : OwnersSocket::Listen(options.socket);
  if (!socket.ok()) {
    Say(absl::StrCat("users cannot ask for snapshots at ", options.socket, ": ", socket.status().message(),
                     ". Give another --socket."));
    socket = OwnersSocket();
  }
  Say(absl::StrCat("serving http://", options.listen.substr(0, options.listen.rfind(':')), ":", (*metrics)->port(),
                   "/metrics; threshold ", FormatDuration(options.threshold), "; incidents go to ", options.state_dir));
  const absl::Status status = Watchman(options, **capturer, *std::move(store), **metrics, *std::move(socket)).Run();
  return status.ok() ? absl::StatusOr<int>(0) : status;
}

}  // namespace torchbpf

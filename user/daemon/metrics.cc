#include "daemon/metrics.h"

#include <algorithm>
#include <ctime>
#include <mutex>

#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "base/text.h"
#include "base/time.h"
#include "host/procfs.h"
#include "report/terminal.h"
#include "snapshot/unseen.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

using Labels = std::vector<std::pair<std::string, std::string>>;

constexpr size_t kMaxJobs = 128;
constexpr size_t kMaxRanksOfJob = 64;
constexpr size_t kMaxGroupsOfRank = 8;
constexpr size_t kMaxLabelSize = 256;

double Seconds(Nanos time) { return static_cast<double>(time) / kSecond; }

Labels With(Labels labels, const Labels& more) {
  for (const auto& [name, value] : more) {
    if (!value.empty()) labels.emplace_back(name, Printable(value.substr(0, kMaxLabelSize)));
  }
  return labels;
}

class Page {
 public:
  void Add(const std::string& name, const char* help, double value, const Labels& labels = {}) {
    std::string& family = families_[name];
    if (family.empty()) {
      absl::StrAppend(&family, "# HELP torchbpf_", name, " ", help, "\n# TYPE torchbpf_", name,
                      absl::EndsWith(name, "_total") ? " counter\n" : " gauge\n");
    }
    const std::string listed = absl::StrJoin(labels, ",", [](std::string* text, const auto& label) {
      absl::StrAppend(text, label.first, "=\"", absl::StrReplaceAll(label.second, {{"\\", "\\\\"}, {"\"", "\\\""}}),
                      "\"");
    });
    absl::StrAppendFormat(&family, "torchbpf_%s%s %.15g\n", name, labels.empty() ? "" : "{" + listed + "}", value);
  }

  std::string Text() const {
    return absl::StrJoin(families_, "", [](std::string* text, const auto& family) { *text += family.second; });
  }

 private:
  std::map<std::string, std::string> families_;
};

// The report is empty at the first inspection.
ProcessProgress ProgressIn(const Report& report, int pid) {
  return report.processes.contains(pid) ? report.processes.at(pid) : ProcessProgress();
}

bool Involves(const Hang& hang, const WatchedJob& job) {
  return std::ranges::any_of(hang.held_up, [&](int pid) { return job.pids.contains(pid); });
}

void AddFindings(const WatchedJob& job, const Labels& labels, const std::list<Hang>& hangs, Page& page) {
  std::map<std::pair<FindingKind, std::string>, int> counts;
  for (const FindingKind kind : {FindingKind::kDeadlock, FindingKind::kAbandoned, FindingKind::kMismatch}) {
    counts[{kind, ""}] = 0;
  }
  for (const char* activity : NamesOf(Activity::kIdle)) counts[{FindingKind::kStall, activity}] = 0;
  for (const Hang& hang : hangs) {
    if (!Involves(hang, job)) continue;
    ++counts[{hang.finding.kind, hang.finding.kind == FindingKind::kStall ? NameOf(hang.activity) : ""}];
  }
  for (const auto& [what, count] : counts) {
    page.Add("findings", "Current findings.", count,
             With(With({{"kind", NameOf(what.first)}}, labels), {{"activity", what.second}}));
  }
}

void AddGroups(const Inspection& inspection, const Rank& rank, const ProcessProgress& progress, const Labels& labels,
               Page& page) {
  std::set<std::string> names;
  for (const Group& group : inspection.groups) {
    const auto member = std::ranges::find(group.members, rank.rank, &Member::rank);
    if (group.job != rank.job || member == group.members.end() || !group.exact || names.size() == kMaxGroupsOfRank ||
        !names.insert(group.name).second) {
      continue;
    }
    ProcessProgress::WaitInGroup longest;
    for (const ProcessProgress::WaitInGroup& wait : progress.group_waits) {
      if (wait.group == group.name && wait.waited_ns >= longest.waited_ns) longest = wait;
    }
    const Labels own = With(labels, {{"group", group.name}});
    page.Add("collectives_total", "Collectives that the rank has issued in the group.",
             static_cast<double>(member->issued), own);
    page.Add("group_wait_seconds", "For how long the rank has waited for others of the group.",
             Seconds(longest.waited_ns), own);
    page.Add("group_receiving", "1 if that wait is only to receive from one rank.", longest.only_receives ? 1 : 0, own);
  }
}

void AddRanks(const HostState& host, const WatchedJob& job, const Labels& labels,
              const std::map<int, SampledTime>& sampled, Page& page) {
  std::set<int> numbers;
  for (const Rank& rank : host.inspection.ranks) {
    if (rank.state != Rank::State::kLive || !job.pids.contains(rank.pid) || numbers.size() == kMaxRanksOfJob ||
        !numbers.insert(rank.rank).second) {
      continue;
    }
    const ProcessProgress progress = ProgressIn(host.report, rank.pid);
    const Labels own = With(labels, {{"rank", absl::StrCat(rank.rank)}, {"world", rank.job.name()}});
    page.Add("rank_longest_wait_seconds", "The rank's longest wait that has to end.", Seconds(progress.longest_wait_ns),
             own);
    page.Add("rank_progress_age_seconds", "For how long the rank's main thread has not been seen to move.",
             Seconds(progress.quiet_ns.value_or(0)), own);
    page.Add("rank_active", "1 if the rank computes or does I/O.", progress.active ? 1 : 0, own);
    page.Add("rank_awaits_requests", "1 if the rank has nothing to do until a request comes.",
             progress.awaits_requests ? 1 : 0, own);
    if (const std::optional<int64_t> steps =
            std::ranges::find(host.inspection.processes, rank.pid, &Process::pid)->steps) {
      page.Add("rank_steps_total", "Backward passes that the rank has begun.", static_cast<double>(*steps), own);
    }
    const auto [collectives, input, other] = sampled.contains(rank.pid) ? sampled.at(rank.pid) : SampledTime();
    for (const auto& [state, time] : {std::pair("collectives", collectives), {"input", input}, {"other", other}}) {
      page.Add("rank_time_seconds_total", "The rank's time, by what each inspection has found it doing.", Seconds(time),
               With(own, {{"state", state}}));
    }
    AddGroups(host.inspection, rank, progress, own, page);
  }
}

void AddJob(const HostState& host, const WatchedJob& job, const std::map<int, SampledTime>& sampled, Page& page) {
  const Labels labels = With({}, {{"job_id", job.labels.id},
                                  {"user", job.labels.user},
                                  {"slurm_job", job.labels.slurm_job},
                                  {"pod_uid", job.labels.pod}});
  page.Add("job_info", "Always 1.", 1, With(labels, {{"cgroup", job.labels.cgroup}}));
  AddFindings(job, labels, host.hangs, page);
  AddRanks(host, job, labels, sampled, page);
  Nanos longest = 0;
  std::optional<Nanos> quiet;
  for (const int pid : job.pids) {
    const ProcessProgress process = ProgressIn(host.report, pid);
    longest = std::max(longest, process.longest_wait_ns);
    if (process.quiet_ns && (!quiet || process.quiet_ns < quiet)) quiet = process.quiet_ns;
  }
  page.Add("longest_wait_seconds", "The job's longest wait that has to end.", Seconds(longest), labels);
  page.Add("progress_age_seconds", "For how long none of the job's main threads has been seen to move.",
           Seconds(quiet.value_or(0)), labels);
  page.Add("still_seconds", "For how long nothing has moved, if that is past the threshold and there is no finding.",
           host.still.contains(job.labels.id) ? Seconds(host.still.at(job.labels.id)) : 0, labels);
  std::set<std::string> codes;
  for (const Gap& gap : host.inspection.gaps) {
    if (gap.could_hide_finding && (gap.pid == 0 || job.pids.contains(gap.pid))) codes.insert(gap.code.name());
  }
  for (const std::string& code : codes) {
    page.Add("blind_spots", "Gaps that could hide a finding.", 1, With(labels, {{"code", code}}));
  }
}

class Board : public Metrics {
 public:
  absl::Status Start(const std::string& address) {
    absl::StatusOr<UniqueFd> listener = HttpServer::Listen(address);
    if (!listener.ok()) return listener.status();
    server_.emplace(*std::move(listener), HttpServer::Pages{{"/metrics", [this] { return MetricsReply(Text()); }}});
    return absl::OkStatus();
  }

  std::string address() const override { return server_->address(); }

  void Publish(const Inspection& before, const HostState& host) override {
    SampleRanks(before, host.inspection, sampled_);
    std::string jobs = JobSeries(host, sampled_);
    const std::lock_guard lock(mutex_);
    jobs_ = std::move(jobs);
  }

  void Publish(const Totals& totals) override {
    const std::lock_guard lock(mutex_);
    totals_ = totals;
    alive_at_ = MonotonicNow();
  }

 private:
  std::string Text() const {
    const std::vector<int64_t> kilobytes =
        NumbersOnLine(ReadFile("/proc/self/status", 1 << 16).value_or(""), "RssAnon:");
    const std::lock_guard lock(mutex_);
    Page own;
    own.Add("cpu_seconds_total", "The daemon's own CPU time.", static_cast<double>(std::clock()) / CLOCKS_PER_SEC);
    own.Add("anonymous_memory_bytes", "The daemon's own memory: all but the pages of files that the kernel can drop.",
            static_cast<double>(totals_.other_memory + (kilobytes.empty() ? 0 : 1024 * kilobytes[0])));
    own.Add("look_failures_total", "Scans and inspections that failed.",
            static_cast<double>(totals_.failed_inspections));
    own.Add("looks_total", "Full inspections, with stacks.", static_cast<double>(totals_.inspections));
    own.Add("tracing_seconds_total", "Time for which the syscall programs were attached.", Seconds(totals_.tracing_ns));
    own.Add("incidents_total", "Incidents that were saved.", static_cast<double>(totals_.incidents));
    own.Add("incident_failures_total", "Attempts to save an incident that failed.",
            static_cast<double>(totals_.failed_saves));
    own.Add("lost_events_total", "Events that came too fast to be recorded.", static_cast<double>(totals_.lost_events));
    return jobs_ + own.Text() + PulseSeries(MonotonicNow() - alive_at_);
  }

  std::map<int, SampledTime> sampled_;
  mutable std::mutex mutex_;
  std::string jobs_;
  Totals totals_;
  Nanos alive_at_ = MonotonicNow();
  std::optional<HttpServer> server_;
};

}  // namespace

std::string JobSeries(const HostState& host, const std::map<int, SampledTime>& sampled) {
  // Past the limit, the jobs that hang are the ones to keep.
  std::vector<const WatchedJob*> listed;
  for (const auto& [id, job] : host.jobs.by_id()) listed.push_back(&job);
  std::stable_partition(listed.begin(), listed.end(), [&](const WatchedJob* job) {
    return std::ranges::any_of(host.hangs, [&](const Hang& hang) { return Involves(hang, *job); });
  });
  listed.resize(std::min(listed.size(), kMaxJobs));

  Page page;
  page.Add("jobs", "Jobs that are watched.", static_cast<double>(host.jobs.by_id().size()));
  page.Add("threads", "Threads that are watched.",
           static_cast<double>(std::ranges::count(host.inspection.threads, 0, &Thread::runs_on)));
  for (const WatchedJob* job : listed) AddJob(host, *job, sampled, page);
  return page.Text();
}

HttpServer::Reply MetricsReply(std::string series) {
  return {.text = std::move(series), .type = "text/plain; version=0.0.4; charset=utf-8"};
}

std::string PulseSeries(Nanos age) {
  Page page;
  page.Add("pulse_age_seconds", "Since the loop that watches last went round.", Seconds(age));
  return page.Text();
}

absl::StatusOr<std::unique_ptr<Metrics>> Metrics::Serve(const std::string& address) {
  auto board = std::make_unique<Board>();
  if (const absl::Status status = board->Start(address); !status.ok()) return status;
  return board;
}

}  // namespace torchbpf

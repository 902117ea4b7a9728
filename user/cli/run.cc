// Starts a job and stands in for it, as tini does. Nothing that befalls the watching may cost the job anything.
#include <sys/prctl.h>
#include <sys/socket.h>

#include <thread>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/random_name.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/supervisor.h"
#include "cli/watch_printer.h"
#include "host/access.h"
#include "kernel/requirements.h"
#include "torchbpf/kernel_ledger.h"

namespace torchbpf {

namespace {

// The library lies beside us in a build folder, and under lib when installed.
absl::Status InjectCupti() {
  const std::string folder(Dirname(ReadLink("/proc/self/exe")));
  for (const std::string& place : {folder, absl::StrCat(Dirname(folder), "/lib/torchbpf")}) {
    const std::string library = absl::StrCat(place, "/", kLedgerLibrary);
    if (access(library.c_str(), R_OK) != 0) continue;
    setenv("CUDA_INJECTION64_PATH", library.c_str(), 1);
    return absl::OkStatus();
  }
  return absl::NotFoundError(
      absl::StrCat("--cupti needs ", kLedgerLibrary, ", which is not in ", folder,
                   ". Build again with CUDA_HOME set to a toolkit that has CUPTI, or leave out --cupti."));
}

void WatchJob(const UniqueFd& channel, const JobOptions& capture, const ActingOptions& acting,
              const ReportOptions& report) {
  const auto last_word = [&] {
    JobNews news{};
    if (recv(channel.get(), &news, 1, MSG_PEEK | MSG_DONTWAIT) == 0) _exit(0);  // `run` was killed.
    return news;
  };
  const auto tell = [&](WatcherNews news, const std::vector<absl::string_view>& texts = {}) {
    TellSupervisor(channel.get(), news, texts);
  };
  engine::FollowHooks hooks{.job_ended = [&] { return last_word() != JobNews::kNone; }, .actions = acting.actions};
  hooks.job_ends_on = channel.get();
  hooks.job_succeeded = [&] { return last_word() == JobNews::kSucceeded; };
  hooks.while_announcing = [&] {
    last_word();
    tell(WatcherNews::kBusy);
  };
  hooks.end_job = [&](const std::string& hang, const std::vector<int>& pids) {
    tell(WatcherNews::kEndTheJob, {hang, absl::StrJoin(pids, " ")});
  };
  if (!acting.listen.empty()) {
    hooks.on_health = [&](const engine::Health& health) { tell(WatcherNews::kHealth, {health.hang, health.metrics}); };
  }
  const absl::Status status =
      FollowAndPrint(capture, report, Terminal::kTheJobs, hooks, [&] { tell(WatcherNews::kArmed); }).status();
  if (!status.ok()) Say(absl::StrCat("the job goes on unwatched: ", status.message()));
}

// In a process of its own, which can crash or block on its output without us. Returns its pid, or 0 if Yama lets only
// an ancestor read the job: it is then a thread.
int StartWatcher(UniqueFd channel, const std::vector<UniqueFd*>& not_its, bool as_ancestor, const JobOptions& capture,
                 const ActingOptions& acting, const ReportOptions& report) {
  auto watch = [channel = std::move(channel), capture, acting, report] {
    // A library that is cut short while it is mapped raises this one, and the watcher has a handler for it.
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, nullptr);
    try {
      WatchJob(channel, capture, acting, report);
    } catch (const std::exception& error) {
      Say(absl::StrCat("the job goes on unwatched: internal error: ", error.what()));
    }
  };
  if (as_ancestor) {
    std::thread(std::move(watch)).detach();
    return 0;
  }
  const int pid = fork();
  if (pid != 0) return std::max(pid, 0);
  for (UniqueFd* fd : not_its) *fd = {};
  watch();
  _exit(0);
}

}  // namespace

absl::StatusOr<int> Run(const RunOptions& options, const ActingOptions& acting, JobOptions capture,
                        const ReportOptions& report) {
  if (const absl::Status status = options.cupti ? InjectCupti() : absl::OkStatus(); !status.ok()) return status;
  absl::StatusOr<engine::Actions> actions = CheckedActions(acting);
  if (!actions.ok()) return actions.status();
  const bool may_end = actions->kill_after != 0;
  const std::string mark = may_end ? RandomName() : "";
  if (may_end) setenv(kMarkOfTheJob, mark.c_str(), 1);
  sigset_t all;
  sigset_t original;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &original);
  // A script that reads our JSON must find nothing else on standard output.
  absl::StatusOr<Child> job =
      Child::Start(options.command, report.format == Format::kJson ? STDERR_FILENO : STDOUT_FILENO, &original);
  if (!job.ok()) return job.status();
  if (may_end) unsetenv(kMarkOfTheJob);
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the job's status would be lost.
  SignalRelay relay(job->pid());
  absl::StatusOr<UniqueFd> listener = acting.listen.empty() ? UniqueFd() : HttpServer::Listen(acting.listen);
  if (!listener.ok()) return listener.status();
  // This keeps the job's orphans among our descendants.
  const bool as_ancestor = PtraceScope() == 1 && !CheckPrivileges().ok();
  if (as_ancestor || may_end) prctl(PR_SET_CHILD_SUBREAPER, 1);

  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) job->Release();
  UniqueFd channel(ends[0]);
  capture.pids = {job->pid()};
  const int watcher = channel ? StartWatcher(UniqueFd(ends[1]), {&channel, &*listener}, as_ancestor, capture,
                                             {*actions, acting.listen}, report)
                              : 0;
  // Here, and not in the watcher: a liveness probe must get its answer whatever becomes of that.
  std::optional<HealthServer> server;
  if (*listener) server.emplace(*std::move(listener));
  if (server && absl::EndsWith(":" + acting.listen, ":0")) Say(server->Whereabouts());
  Supervisor supervisor(*job, relay, {std::move(channel), watcher}, server ? &*server : nullptr, mark);
  // A watcher that is a thread may still be using what `exit` would destroy.
  _exit(supervisor.Run(options.kill_status));
}

}  // namespace torchbpf

// Starts a job and stands in for it, as tini does. Nothing that befalls the watching may cost the job anything.
#include <poll.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <thread>

#include "absl/strings/str_cat.h"
#include "base/endings.h"
#include "base/time.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/signal_relay.h"
#include "cli/watch_printer.h"
#include "host/access.h"
#include "kernel/requirements.h"
#include "torchbpf/kernel_ledger.h"

namespace torchbpf {

namespace {

constexpr Nanos kArmedWithin = 30 * kSecond;
constexpr Nanos kLastReportWithin = 10 * kSecond;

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

// Its end of `channel` sends a byte once the probes are armed, and gets one when the job has ended.
void WatchJob(const UniqueFd& channel, const JobOptions& capture, const ReportOptions& report) {
  const auto job_ended = [&] {
    char byte = 0;
    const ssize_t size = recv(channel.get(), &byte, 1, MSG_PEEK | MSG_DONTWAIT);
    if (size == 0) _exit(0);  // `run` was killed.
    return size > 0;
  };
  const auto on_armed = [&] { send(channel.get(), "a", 1, MSG_NOSIGNAL); };
  const absl::Status status =
      FollowAndPrint(capture, report, Terminal::kTheJobs, {.job_ended = job_ended}, on_armed).status();
  if (!status.ok()) Say(absl::StrCat("the job goes on unwatched: ", status.message()));
}

// In a process of its own, which can crash or block on its output without us. Returns its pid, or 0 if Yama lets only
// an ancestor read the job: it is then a thread.
int StartWatcher(UniqueFd channel, UniqueFd& our_end, bool as_ancestor, const JobOptions& capture,
                 const ReportOptions& report) {
  auto watch = [channel = std::move(channel), capture, report] {
    // A library that is cut short while it is mapped raises this one, and the watcher has a handler for it.
    sigset_t bus;
    sigemptyset(&bus);
    sigaddset(&bus, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &bus, nullptr);
    try {
      WatchJob(channel, capture, report);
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
  our_end = {};
  watch();
  _exit(0);
}

// Standard error may be a pipe that no one reads.
void SayIfPossible(absl::string_view message) {
  if (pollfd polled{STDERR_FILENO, POLLOUT, 0}; poll(&polled, 1, 0) > 0) Say(message);
}

// Stays until the job has ended, and returns its status. As the first process of a container, it reaps orphans too.
int Supervise(Child& job, SignalRelay& relay, UniqueFd& channel, int& watcher) {
  const Nanos start = MonotonicNow();
  while (true) {
    std::array polled = {pollfd{channel.get(), POLLIN, 0}, relay.inputs()[0], relay.inputs()[1]};
    poll(polled.data(), polled.size(), static_cast<int>(relay.patience() / kMillisecond) + 1);
    relay.Update();
    if (char byte = 0; polled[0].revents != 0 && read(channel.get(), &byte, 1) != 1) channel = {};
    if (polled[0].revents != 0 || relay.any_received() || MonotonicNow() - start > kArmedWithin) job.Release();
    int status = 0;
    // Not the children of a watcher that is a thread.
    for (int pid = 0; (pid = waitpid(-1, &status, WNOHANG | WUNTRACED | __WNOTHREAD)) > 0;) {
      if (WIFSTOPPED(status)) {
        // A shell takes the prompt back when its own child stops.
        if (pid == job.pid() && relay.told_to_suspend()) raise(SIGSTOP);
      } else if (pid == job.pid()) {
        return ShellStatus(status);
      } else if (pid == watcher) {
        watcher = 0;
        if (status != 0) {
          SayIfPossible("the job goes on unwatched: the process that watched it " + DescribeExit(status));
        }
      }
    }
  }
}

}  // namespace

absl::StatusOr<int> Run(const std::vector<std::string>& command, bool cupti, JobOptions capture,
                        const ReportOptions& report) {
  if (const absl::Status status = cupti ? InjectCupti() : absl::OkStatus(); !status.ok()) return status;
  sigset_t all;
  sigset_t original;
  sigfillset(&all);
  sigprocmask(SIG_SETMASK, &all, &original);
  // A script that reads our JSON must find nothing else on standard output.
  absl::StatusOr<Child> job =
      Child::Start(command, report.format == Format::kJson ? STDERR_FILENO : STDOUT_FILENO, &original);
  if (!job.ok()) return job.status();
  std::signal(SIGCHLD, SIG_DFL);  // If it were ignored, the job's status would be lost.
  SignalRelay relay(job->pid());
  // This keeps the job's orphans among our descendants.
  const bool as_ancestor = PtraceScope() == 1 && !CheckPrivileges().ok();
  if (as_ancestor) prctl(PR_SET_CHILD_SUBREAPER, 1);

  std::array<int, 2> ends{-1, -1};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) job->Release();
  UniqueFd channel(ends[0]);
  capture.pids = {job->pid()};
  int watcher = channel ? StartWatcher(UniqueFd(ends[1]), channel, as_ancestor, capture, report) : 0;
  const int status = Supervise(*job, relay, channel, watcher);

  send(channel.get(), "e", 1, MSG_NOSIGNAL);
  if (pollfd polled{channel.get(), POLLRDHUP, 0}; channel) poll(&polled, 1, kLastReportWithin / kMillisecond);
  if (watcher != 0) kill(watcher, SIGKILL);
  _exit(status);  // A watcher that is a thread may still be using what `exit` would destroy.
}

}  // namespace torchbpf

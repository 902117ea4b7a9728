#include "cli/console.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include <atomic>
#include <csignal>

#include "absl/strings/str_cat.h"
#include "absl/time/time.h"
#include "analysis/analysis.h"
#include "analysis/profile.h"
#include "base/files.h"
#include "cli/redaction.h"
#include "report/graph.h"
#include "report/html.h"
#include "report/json.h"
#include "report/terminal.h"
#include "report/text.h"

namespace torchbpf {
namespace {

std::atomic<bool> stop_requested = false;
bool status_shown = false;

bool WantsRenderings(const ReportOptions& options) { return options.format == Format::kJson && options.rendered; }

std::string JsonWithRenderings(const Report& report, const ReportOptions& options, std::span<const int> finding_ids,
                               const Profile& profile, const std::string& seen) {
  return RenderJson(
      report, options.all_threads, finding_ids,
      Renderings{RenderText(report, {/*colour=*/false, options.all_threads, options.stacks, /*version=*/true}),
                 RenderHtml(report, profile, seen, options.all_threads)});
}

}  // namespace

absl::Status Print(absl::string_view text) {
  ShowStatus("");
  const absl::Status status = WriteAll(STDOUT_FILENO, text);
  return status.ok() ? status
                     : absl::UnavailableError(absl::StrCat("cannot write to standard output: ", status.message()));
}

absl::Status PrintReport(const Report& report, const ReportOptions& options, std::span<const int> finding_ids) {
  if (WantsRenderings(options)) {
    return Print(JsonWithRenderings(report, options, finding_ids, {}, "Seen while watching"));
  }
  return Print(options.format == Format::kJson ? engine::ToJson(report, options.all_threads, finding_ids)
                                               : RenderText(report, {WantsColour(STDOUT_FILENO), options.all_threads,
                                                                     options.stacks, /*version=*/true}));
}

absl::StatusOr<int> PrintVerdict(Snapshot snapshot, const ReportOptions& asked) {
  const ReportOptions options = RedactIfAsked(snapshot, asked);
  const std::string seen = absl::StrCat(
      snapshot.job ? JobName(*snapshot.job) + ", seen" : "Seen", " on ", snapshot.host, " at ",
      absl::FormatTime("%Y-%m-%d %H:%M:%S UTC", absl::FromUnixSeconds(snapshot.unix_time), absl::UTCTimeZone()));
  const Profile profile = options.format == Format::kHtml || WantsRenderings(options)
                              ? ProfileOf(snapshot, /*wall=*/true, options.user_code)
                              : Profile();
  if (options.baseline && snapshot.inspections.back().timelines.empty()) {
    return absl::InvalidArgumentError(
        "--baseline compares two recordings, and this is a snapshot. Give what 'torchbpf slow -o FILE' has saved.");
  }
  // The program ends after this, and freeing the report of a large job would only delay that.
  [[gnu::used]] static Report* kept = nullptr;
  Report& report = *(kept = new Report(engine::Judge(std::move(snapshot), options.user_code)));
  if (report.pace && options.baseline) report.pace->comparison = engine::Compare(*options.baseline, *report.pace);
  if (WantsRenderings(options)) {
    return ExitWith(Print(JsonWithRenderings(report, options, {}, profile, seen)), ExitStatusOf(report));
  }
  const absl::Status status = options.format == Format::kDot ? Print(RenderDot(report))
                              : options.format == Format::kHtml
                                  ? Print(RenderHtml(report, profile, seen, options.all_threads))
                                  : PrintReport(report, options);
  return ExitWith(status, ExitStatusOf(report));
}

void Say(absl::string_view message) {
  ShowStatus("");
  WriteAll(STDERR_FILENO, absl::StrCat("torchbpf: ", Printable(message), "\n")).IgnoreError();
}

void ShowStatus(absl::string_view status) {
  // Writing from the background would scribble over the shell, or stop us.
  if ((status.empty() && !status_shown) || !IsInteractive(STDERR_FILENO) || tcgetpgrp(STDERR_FILENO) != getpgrp()) {
    return;
  }
  winsize size{};
  const size_t columns = ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 1 ? size.ws_col : 80;
  WriteAll(STDERR_FILENO, absl::StrCat("\r\x1b[K", status.substr(0, columns - 1))).IgnoreError();
  status_shown = !status.empty();
}

// Opened the wrong way round, so that using one still fails. Closed on exec, so that a job finds it as it was.
void ReserveStandardStreams() {
  for (const int fd : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(fd, F_GETFD) < 0) open("/dev/null", (fd == STDIN_FILENO ? O_WRONLY : O_RDONLY) | O_CLOEXEC);
  }
}

void CatchStopSignals() {
  struct sigaction action {};
  action.sa_handler = [](int /*signal*/) { stop_requested = true; };
  action.sa_flags = SA_RESTART;
  sigaction(SIGINT, &action, nullptr);
  sigaction(SIGTERM, &action, nullptr);
  struct sigaction hangup {};
  sigaction(SIGHUP, nullptr, &hangup);
  if (hangup.sa_handler != SIG_IGN) sigaction(SIGHUP, &action, nullptr);  // nohup has its way.
  std::signal(SIGPIPE, SIG_IGN);
}

bool StopRequested() { return stop_requested; }

}  // namespace torchbpf

#include "cli/watch_printer.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "analysis/analysis.h"
#include "cli/console.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "report/text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

std::string Mention(const Hang& hang) {
  return absl::StrCat("the ", NameOf(hang.finding.kind), " in which ", Printable(hang.finding.summary));
}

}  // namespace

bool WatchPrinter::ShouldStop() { return StopRequested(); }

absl::Status WatchPrinter::Wait(Monitor& monitor, Nanos until) {
  if (hooks_.status_line && armed_) {
    ShowStatus(absl::StrCat("watching ", FormatDuration((MonotonicNow() - start_) / kSecond * kSecond + kSecond), " | ",
                            RenderStatus(monitor.report())));
  }
  if (const Nanos left = until - MonotonicNow(); left > 0) source_.Rest(left);
  return absl::OkStatus();
}

absl::Status WatchPrinter::OnLook(const Monitor& monitor, const Changes& changes) {
  if (armed_) {
    for (const ProbeStatus& probe : monitor.history().looks.back().probes) {
      if (probe.state != "off_budget" || !probes_said_off_.insert(probe.name).second) continue;
      Say(absl::StrCat("the ", probe.name,
                       " probe is over --overhead-budget, and is off while the job makes progress"));
    }
  }
  if (!changes.report) return absl::OkStatus();
  const bool first = !std::exchange(armed_, true);
  if (first) {
    hooks_.on_armed();  // Before anything is written, which may block.
    Say(absl::StrCat("watching pid ", absl::StrJoin(options_.pids, ", "), " and its descendants; threshold ",
                     FormatDuration(options_.threshold)));
  }
  return PrintChanges(monitor.report(), changes.hangs);
}

absl::Status WatchPrinter::PrintChanges(const Report& report, const HangChanges& changes) {
  if (output_.format == Format::kJson) return PrintReport(report, output_);
  const std::string time = absl::FormatTime("[%H:%M:%S]", absl::Now(), absl::LocalTimeZone());
  std::string text;
  for (const Hang& hang : changes.cleared) absl::StrAppend(&text, "\n", time, " Cleared: ", Mention(hang), ".\n");
  for (const Hang& hang : changes.ended) {
    absl::StrAppend(
        &text, "\n", time,
        hang.finding.in_background ? " The job died while its main work went on, beside " : " The job died hung, in ",
        Mention(hang), ".\n");
  }
  // The page of a job that has died is already on the screen.
  const bool only_an_end =
      (report.job_ended || !changes.ended.empty()) && changes.appeared.empty() && changes.changed.empty();
  const bool still = report.progress.state == ProgressState::kStill &&
                     report.progress.quiet_ns >= report.threshold_ns && !report.job_ended;
  if (std::exchange(said_still_, still && report.findings.empty()) && !still && report.findings.empty() &&
      !report.job_ended) {
    absl::StrAppend(&text, "\n", time, " ", Headline(report), ".\n");
  }
  const bool worth_a_page = (ExitStatusOf(report) != kNoFinding || still) && !only_an_end;
  if (worth_a_page) absl::StrAppend(&text, "\n", time, "\n");
  const absl::Status status = Print(text);
  return status.ok() && worth_a_page ? PrintReport(report, output_) : status;
}

}  // namespace torchbpf

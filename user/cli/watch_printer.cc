#include "cli/watch_printer.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "analysis/analysis.h"
#include "base/time.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "report/text.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

std::string TimeOfDay() { return absl::FormatTime("[%H:%M:%S]", absl::Now(), absl::LocalTimeZone()); }

std::string Mention(const Finding& finding) {
  return absl::StrCat("the ", NameOf(finding.kind), " in which ", Printable(finding.summary));
}

absl::Status PrintChangeAsText(const engine::Change& change, const ReportOptions& output, Terminal terminal,
                               bool& said_still) {
  const Report& report = change.report;
  const std::string time = TimeOfDay();
  std::string text;
  for (const Finding& finding : change.cleared) {
    absl::StrAppend(&text, "\n", time, " Cleared: ", Mention(finding), ".\n");
  }
  for (const Finding& finding : change.ended) {
    absl::StrAppend(
        &text, "\n", time,
        finding.in_background ? " The job died while its main work went on, beside " : " The job died hung, in ",
        Mention(finding), ".\n");
  }
  // The page of a job that has died is already on the screen.
  const bool only_an_end = (report.job_ended || !change.ended.empty()) && !change.has_new_hang;
  const bool still = report.progress.state == ProgressState::kStill &&
                     report.progress.quiet_ns >= report.threshold_ns && !report.job_ended;
  if (std::exchange(said_still, still && report.findings.empty()) && !still && report.findings.empty() &&
      !report.job_ended) {
    absl::StrAppend(&text, "\n", time, " ", Headline(report), ".\n");
  }
  const bool has_news = terminal == Terminal::kOurs ? ExitStatusOf(report) != kNoFinding : !report.findings.empty();
  const bool worth_a_page = (has_news || still) && !only_an_end;
  if (worth_a_page) absl::StrAppend(&text, "\n", time, "\n");
  const absl::Status status = Print(text);
  return status.ok() && worth_a_page ? PrintReport(report, output) : status;
}

}  // namespace

absl::StatusOr<int> FollowAndPrint(const JobOptions& job, const ReportOptions& output, Terminal terminal,
                                   engine::FollowHooks hooks, const std::function<void()>& on_armed) {
  const bool json = output.format == Format::kJson;
  bool armed = false;
  bool said_still = false;
  static_cast<engine::Hooks&>(hooks) = ConsoleHooks();
  if (terminal == Terminal::kTheJobs) hooks.on_note = engine::Hooks().on_note;
  hooks.on_change = [&](const engine::Change& change) {
    if (!std::exchange(armed, true)) {
      on_armed();
      hooks.on_note(absl::StrCat("watching pid ", absl::StrJoin(job.pids, ", "), " and its descendants; threshold ",
                                 FormatDuration(job.threshold)));
    }
    return json ? PrintReport(change.report, output, change.finding_ids)
                : PrintChangeAsText(change, output, terminal, said_still);
  };
  hooks.on_action = Say;
  hooks.on_verdict = [&](const Report& report) {
    if (!json) Print(absl::StrCat("\n", TimeOfDay(), "\n")).IgnoreError();
    PrintReport(report, output).IgnoreError();
  };
  const absl::StatusOr<engine::Followed> followed = engine::Follow(job, hooks);
  if (!followed.ok()) return followed.status();
  if (followed->end_was_asked) return kFinding;
  const Report& report = followed->report;
  if (followed->job_ended) {
    WasHung(report) ? Say("the job has ended: it died hung") : hooks.on_note("the job has ended");
  } else if (json && report.findings.empty() && followed->inspections > 2) {
    // A script goes by the last line, whose threads must be where they are now.
    if (const absl::Status status = PrintReport(report, output); !status.ok()) return status;
  }
  if (const std::string probes = RenderProbes(report.probes); !probes.empty()) hooks.on_note("probes: " + probes);
  ShowStatus("");
  return ExitStatusOf(report);
}

}  // namespace torchbpf

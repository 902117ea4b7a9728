// Lists the incidents that were saved, and shows one.
#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_format.h"
#include "absl/time/time.h"
#include "analysis/analysis.h"
#include "base/json_writer.h"
#include "base/text.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/output_file.h"
#include "cli/redaction.h"
#include "engine/saved_incidents.h"
#include "monitor/progress_tracker.h"
#include "report/exits.h"
#include "report/rows.h"
#include "report/terminal.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

using engine::SavedIncidents;

constexpr size_t kUsuallyListed = 20;

struct Listed {
  IncidentName name;
  std::string time;
  std::string user;
  std::string summary;
};

// The other parts may be in the same folder.
bool IsPartOfAJob(const IncidentName& name, const Snapshot& incident) {
  return !name.host.empty() && MayHaveRanksElsewhere(incident.inspections.back());
}

Listed Describe(const SavedIncidents& saved, const IncidentName& name, const UserCode& user_code) {
  Listed listed{name, name.time};
  if (absl::Time time; absl::ParseTime("%E4Y%m%dT%H%M%E*SZ", name.time, &time, nullptr)) {
    listed.time = absl::FormatTime("%Y-%m-%d %H:%M:%S", time, absl::LocalTimeZone());
  }
  const absl::StatusOr<Snapshot> incident = saved.Read(name);
  if (!incident.ok()) {
    listed.summary = std::string(incident.status().message());
    return listed;
  }
  const Report report = engine::Judge(*incident, user_code);
  listed.user = report.job ? report.job->user : "";
  listed.summary = !report.exits.empty() && !WasHung(report) ? FirstDeath(report)
                   : report.findings.empty() && IsPartOfAJob(name, *incident)
                       ? "the part of a job that is on " + incident->host
                   : !report.findings.empty() ? report.findings[0].summary + (report.job_ended ? "; it died hung" : "")
                                              : Headline(report);
  return listed;
}

std::string AsJson(const std::vector<Listed>& rows, size_t left_out) {
  JsonWriter json;
  json.StartObject();
  json.String("schema");
  json.Scalar(1);
  json.String("left_out");
  json.Scalar(left_out);
  json.String("incidents");
  json.StartList();
  for (const auto& [name, time, user, summary] : rows) {
    json.StartObject();
    for (const auto& [key, value] : {std::pair("name", name.File()),
                                     {"time", name.time},
                                     {"job", name.job},
                                     {"host", name.host},
                                     {"user", user},
                                     {"slurm_job", name.slurm_job},
                                     {"kind", name.kind},
                                     {"summary", summary}}) {
      json.String(key);
      value.empty() ? json.Null() : json.String(value);
    }
    json.EndObject();
  }
  json.EndList();
  json.EndObject();
  return std::move(json).Finish();
}

std::string AsText(const std::vector<Listed>& rows, size_t left_out, const std::string& folder) {
  if (rows.empty()) return "No incidents.\n";
  constexpr absl::string_view kRow = "%-19s  %-8s %-10s %-9s %-10s  %s\n";
  std::string text = absl::StrFormat(kRow, "TIME", "JOB", "USER", "SLURM JOB", "KIND", "WHAT HAPPENED");
  for (const auto& [name, time, user, summary] : rows) {
    absl::StrAppendFormat(&text, kRow, Printable(time), Printable(name.job), Printable(user),
                          name.slurm_job.empty() ? "-" : Printable(name.slurm_job), Printable(name.kind),
                          Printable(summary));
  }
  if (left_out > 0) absl::StrAppend(&text, "and ", left_out, " older (--all)\n");
  if (!rows[0].name.host.empty()) return absl::StrCat(text, "\nRead the latest with: torchbpf analyze ", folder, "\n");
  return absl::StrCat(text, "\nRead a job's latest with: torchbpf incidents ", Printable(rows[0].name.job),
                      folder.empty() ? "" : " --state-dir ", folder, "\n");
}

absl::StatusOr<int> List(const SavedIncidents& saved, const std::vector<IncidentName>& names,
                         const IncidentsOptions& options, const ReportOptions& report) {
  const Format format = report.format;
  if (format != Format::kText && format != Format::kJson) {
    return absl::InvalidArgumentError("--format dot and --format html draw one incident. Name its job, or add --last.");
  }
  if (report.redaction) return absl::InvalidArgumentError("--redact is for one incident. Name its job, or add --last.");
  std::vector<Listed> rows;
  for (const IncidentName& name : names) {
    if (options.all || rows.size() < kUsuallyListed) rows.push_back(Describe(saved, name, report.user_code));
  }
  const size_t left_out = names.size() - rows.size();
  return ExitWith(Print(format == Format::kJson ? AsJson(rows, left_out) : AsText(rows, left_out, options.state_dir)));
}

std::vector<IncidentName> Chosen(const SavedIncidents& saved, const IncidentsOptions& options) {
  std::string which = options.which;
  if (int pid = 0; absl::SimpleAtoi(which, &pid)) {
    if (const IncidentName* name = saved.OfProcess(pid)) which = name->Pid();
  }
  std::vector<IncidentName> names = saved.names();
  std::erase_if(names, [&](const IncidentName& name) {
    return (!options.slurm_job.empty() && name.slurm_job != options.slurm_job) ||
           (!which.empty() && which != name.job && which != name.Pid() && which != name.time &&
            Basename(which) != name.File());
  });
  return names;
}

// The helpers of a Slurm job, such as its srun, die along with it, and may have incidents of their own.
absl::StatusOr<Snapshot> LatestWithRanks(const SavedIncidents& saved, const std::vector<IncidentName>& names) {
  constexpr size_t kMaxTried = 4;
  for (size_t i = 0; i < std::min(names.size(), kMaxTried); ++i) {
    absl::StatusOr<Snapshot> incident = saved.Read(names[i]);
    if (!incident.ok() || !incident->inspections.back().ranks.empty()) return incident;
  }
  return saved.Read(names[0]);
}

}  // namespace

absl::StatusOr<int> Incidents(const IncidentsOptions& options, const std::string& socket, const ReportOptions& report) {
  const absl::StatusOr<SavedIncidents> saved = SavedIncidents::Open(options.state_dir, socket);
  if (!saved.ok()) return saved.status();
  const std::vector<IncidentName> names = Chosen(*saved, options);
  if (!options.last && options.output.empty() && (options.which.empty() || options.all)) {
    return List(*saved, names, options, report);
  }
  if (names.empty()) {
    return absl::NotFoundError(absl::StrCat("this host has no incident", options.which.empty() ? "" : " of ",
                                            options.which, options.slurm_job.empty() ? "" : " of Slurm job ",
                                            options.slurm_job,
                                            " that you may read. List them with: torchbpf incidents"));
  }
  absl::StatusOr<Snapshot> incident =
      options.slurm_job.empty() ? saved->Read(names[0]) : LatestWithRanks(*saved, names);
  if (!incident.ok()) return incident.status();
  if (!options.which.empty() && names.size() > 1) {
    Say(absl::StrCat("this is the latest of ", names.size(), " incidents, and the one before was of the kind '",
                     names[1].kind, "'. List them with: torchbpf incidents --all ", options.which));
  }
  if (IsPartOfAJob(names[0], *incident)) {
    if (options.output.empty() && options.which.empty() && options.slurm_job.empty()) {
      return AnalyzeFiles({options.state_dir}, 0, report);
    }
    Say("this is one host's part of a job. Merge the parts of the latest hang with: torchbpf analyze " +
        options.state_dir);
  }
  if (options.output.empty()) return PrintVerdict(*std::move(incident), report);
  RedactIfAsked(*incident, report);
  return ExitWith(OutputFile(options.output).CreateAndCommit(SerializeSnapshot(*incident)));
}

}  // namespace torchbpf

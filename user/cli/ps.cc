#include <unistd.h>

#include "absl/strings/str_cat.h"
#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/find_jobs.h"
#include "cli/observe.h"

namespace torchbpf {
namespace {

std::string JobsAsJson(const std::vector<engine::ListedJob>& jobs) {
  JsonWriter json;
  json.StartObject();
  json.String("schema");
  json.Scalar(1);
  json.String("jobs");
  json.StartList();
  for (const engine::ListedJob& job : jobs) {
    json.StartObject();
    for (const auto& [key, numbers] : {std::pair("pids", &job.roots), {"ranks", &job.ranks}}) {
      json.String(key);
      json.StartList();
      for (const int number : *numbers) json.Scalar(number);
      json.EndList();
    }
    for (const auto& [key, value] :
         {std::pair("user", job.user), {"slurm_job", job.slurm_job}, {"state", job.state}, {"command", job.title}}) {
      json.String(key);
      value.empty() ? json.Null() : json.String(value);
    }
    json.String("processes");
    json.Scalar(job.processes);
    json.String("age_s");
    json.Scalar(job.age_ns / kSecond);
    json.EndObject();
  }
  json.EndList();
  json.EndObject();
  return std::move(json).Finish();
}

}  // namespace

absl::StatusOr<int> Ps(const JobOptions& options, Format format) {
  const absl::StatusOr<std::vector<engine::ListedJob>> jobs = engine::ListJobs(options, ConsoleHooks());
  if (!jobs.ok()) return jobs.status();
  return ExitWith(Print(format == Format::kJson ? JobsAsJson(*jobs)
                        : jobs->empty()
                            ? absl::StrCat("No PyTorch job", geteuid() == 0 ? "" : " of yours", " runs on this host.\n")
                            : JobTable(*jobs)));
}

}  // namespace torchbpf

#include "absl/strings/str_cat.h"
#include "base/json_writer.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/find_jobs.h"

namespace torchbpf {
namespace {

std::string JobsAsJson(const std::vector<ListedJob>& jobs) {
  JsonWriter json;
  json.StartObject();
  json.String("schema");
  json.Scalar(1);
  json.String("jobs");
  json.StartList();
  for (const ListedJob& job : jobs) {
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

absl::StatusOr<int> Ps(const std::string& socket, Format format) {
  const absl::StatusOr<std::vector<ListedJob>> jobs = ListJobs(socket);
  if (!jobs.ok()) return jobs.status();
  const absl::Status status =
      Print(format == Format::kJson ? JobsAsJson(*jobs)
            : jobs->empty() ? absl::StrCat("No PyTorch job", geteuid() == 0 ? "" : " of yours", " runs on this host.\n")
                            : JobTable(*jobs));
  return status.ok() ? absl::StatusOr<int>(0) : status;
}

}  // namespace torchbpf

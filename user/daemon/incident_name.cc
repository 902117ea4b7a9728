#include "daemon/incident_name.h"

#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"

namespace torchbpf {

std::string IncidentName::TimeNow() { return absl::FormatTime("%Y%m%dT%H%M%E6SZ", absl::Now(), absl::UTCTimeZone()); }

std::optional<IncidentName> IncidentName::Parse(absl::string_view file) {
  absl::string_view rest = file;
  if (absl::StrContains(file, '/') || !absl::ConsumePrefix(&rest, "incident-") ||
      !absl::ConsumeSuffix(&rest, ".json")) {
    return std::nullopt;
  }
  const std::vector<absl::string_view> parts = absl::StrSplit(rest, '-');
  IncidentName name{.time = std::string(parts.front()), .kind = std::string(parts.back())};
  for (absl::string_view part : parts) {
    if (absl::ConsumePrefix(&part, "host")) {
      name.host = std::string(part);
      continue;
    }
    if (absl::ConsumePrefix(&part, "uid") && !absl::SimpleAtoi(part, &name.uid)) return std::nullopt;
    if (absl::ConsumePrefix(&part, "restart") && !absl::SimpleAtoi(part, &name.restarts)) return std::nullopt;
    if (absl::ConsumePrefix(&part, "slurm")) name.slurm_job = std::string(part);
    if (absl::ConsumePrefix(&part, "job")) name.job = std::string(part);
  }
  return name.File() == file ? std::optional(name) : std::nullopt;
}

std::string IncidentName::File() const {
  return absl::StrCat("incident-", time, uid != 0 ? absl::StrCat("-uid", uid) : "", slurm_job.empty() ? "" : "-slurm",
                      slurm_job, restarts != 0 ? absl::StrCat("-restart", restarts) : "", host.empty() ? "" : "-host",
                      host, "-job", job, "-", kind, ".json");
}

}  // namespace torchbpf

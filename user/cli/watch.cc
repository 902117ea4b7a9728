#include <optional>

#include "absl/strings/str_cat.h"
#include "analysis/profile.h"
#include "base/time.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/flame_file.h"
#include "cli/observe.h"
#include "cli/redaction.h"
#include "cli/watch_printer.h"
#include "report/text.h"

namespace torchbpf {
namespace {

// These two leave a profile if one is wanted.
absl::StatusOr<int> WatchOnce(const JobOptions& job, const ReportOptions& asked,
                              const std::function<void(Profile)>& on_profile) {
  absl::StatusOr<Snapshot> snapshot = engine::Observe(job, ConsoleHooks());
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->looks.back().threads.empty()) Say("the job has ended");
  const ReportOptions report = RedactIfAsked(*snapshot, asked);
  if (on_profile) on_profile(ProfileOf(*snapshot, /*wall=*/false, report.user_code));
  return PrintVerdict(*std::move(snapshot), report);
}

absl::StatusOr<int> WatchToTheEnd(const JobOptions& job, const ReportOptions& report,
                                  const std::function<void(Profile)>& on_profile) {
  const auto show_status = [start = MonotonicNow()](const Report& standing) {
    ShowStatus(absl::StrCat("watching ", FormatDuration((MonotonicNow() - start) / kSecond * kSecond + kSecond), " | ",
                            RenderStatus(standing)));
  };
  return FollowAndPrint(job, report, Terminal::kOurs, {.between_looks = show_status, .on_profile = on_profile});
}

}  // namespace

absl::StatusOr<int> Watch(const JobOptions& job, const WatchOptions& options, const ReportOptions& report) {
  if (!options.once && (report.format == Format::kDot || report.format == Format::kHtml)) {
    return absl::InvalidArgumentError("--format dot and --format html draw one verdict. Add --once.");
  }
  if (!options.once && report.redaction) return absl::InvalidArgumentError("--redact is for one verdict. Add --once.");
  const auto watch = options.once ? WatchOnce : WatchToTheEnd;
  if (options.flamegraph.empty()) return watch(job, report, nullptr);
  FlameFile file(options.flamegraph);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  std::optional<Profile> profile;
  absl::StatusOr<int> verdict = watch(job, report, [&](Profile recorded) { profile = std::move(recorded); });
  const absl::Status status = profile ? file.Write(*profile, {.all_threads = report.all_threads}) : absl::OkStatus();
  return status.ok() ? verdict : status;
}

}  // namespace torchbpf

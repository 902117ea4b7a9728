#include <optional>

#include "absl/strings/str_cat.h"
#include "analysis/profile.h"
#include "base/time.h"
#include "cli/acting.h"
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
  if (snapshot->inspections.back().threads.empty()) Say("the job has ended");
  const ReportOptions report = RedactIfAsked(*snapshot, asked);
  if (on_profile) on_profile(ProfileOf(*snapshot, /*wall=*/false, report.user_code));
  return PrintVerdict(*std::move(snapshot), report);
}

absl::StatusOr<int> WatchToTheEnd(const JobOptions& job, const ReportOptions& report, const ActingOptions& acting,
                                  const std::function<void(Profile)>& on_profile) {
  const auto show_status = [start = MonotonicNow()](const Report& latest) {
    ShowStatus(absl::StrCat("watching ", FormatDuration((MonotonicNow() - start) / kSecond * kSecond + kSecond), " | ",
                            RenderStatus(latest)));
  };
  absl::StatusOr<engine::Actions> actions = CheckedActions(acting);
  if (!actions.ok()) return actions.status();
  engine::FollowHooks hooks{
      .between_inspections = show_status, .on_profile = on_profile, .actions = *std::move(actions)};
  std::optional<HealthServer> server;
  if (!acting.listen.empty()) {
    absl::StatusOr<UniqueFd> listener = HttpServer::Listen(acting.listen);
    if (!listener.ok()) return listener.status();
    Say(server.emplace(*std::move(listener)).Whereabouts());
    hooks.on_health = std::bind_front(&HealthServer::Publish, &*server);
  }
  return FollowAndPrint(job, report, Terminal::kOurs, hooks);
}

}  // namespace

absl::StatusOr<int> Watch(const JobOptions& job, const WatchOptions& options, const ReportOptions& report,
                          const ActingOptions& acting) {
  if (!options.once && (report.format == Format::kDot || report.format == Format::kHtml)) {
    return absl::InvalidArgumentError("--format dot and --format html draw one verdict. Add --once.");
  }
  if (!options.once && report.redaction) return absl::InvalidArgumentError("--redact is for one verdict. Add --once.");
  const auto watch = [&](const std::function<void(Profile)>& on_profile) {
    return options.once ? WatchOnce(job, report, on_profile) : WatchToTheEnd(job, report, acting, on_profile);
  };
  if (options.flamegraph.empty()) return watch(nullptr);
  FlameFile file(options.flamegraph);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  std::optional<Profile> profile;
  absl::StatusOr<int> verdict = watch([&](Profile recorded) { profile = std::move(recorded); });
  const absl::Status status = profile ? file.Write(*profile, {.all_threads = report.all_threads}) : absl::OkStatus();
  return status.ok() ? verdict : status;
}

}  // namespace torchbpf

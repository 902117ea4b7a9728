#include "cli/acting.h"

#include "absl/strings/str_cat.h"
#include "cli/child.h"
#include "cli/console.h"
#include "daemon/metrics.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

constexpr Nanos kHealthLasts = 30 * kSecond;

}  // namespace

absl::StatusOr<engine::Actions> CheckedActions(const ActingOptions& acting) {
  engine::Actions actions = acting.actions;
  if (!actions.state_dir.empty() || !actions.on_finding.empty()) actions.user = InvokingIdentity();
  const absl::Status status = engine::CheckStateDir(actions);
  if (!status.ok() && !absl::IsDeadlineExceeded(status)) return status;
  if (!status.ok()) Say(actions.state_dir + " does not answer. It will be tried again when there is something to save");
  return actions;
}

HealthServer::HealthServer(UniqueFd listener)
    : server_(std::move(listener),
              {{"/healthz", [this] { return Health(); }}, {"/metrics", [this] { return Metrics(); }}}) {}

void HealthServer::Publish(const engine::Health& health) {
  const std::lock_guard lock(mutex_);
  health_ = health;
  published_at_ = MonotonicNow();
}

void HealthServer::Abandon() {
  const std::lock_guard lock(mutex_);
  health_.reset();
}

std::string HealthServer::Whereabouts() const {
  return absl::StrCat("serving http://", server_.address(), "/healthz and /metrics");
}

std::optional<engine::Health> HealthServer::Current() const {
  const std::lock_guard lock(mutex_);
  return MonotonicNow() - published_at_.load() < kHealthLasts ? health_ : std::nullopt;
}

HttpServer::Reply HealthServer::Health() const {
  const std::optional<engine::Health> health = Current();
  if (!health) return {"unknown: there is no recent inspection of the job\n"};
  return {health->hang.empty() ? "ok\n" : Printable(health->hang) + "\n", health->hang.empty()};
}

HttpServer::Reply HealthServer::Metrics() const {
  return MetricsReply(Current().value_or(engine::Health()).metrics +
                      PulseSeries(MonotonicNow() - published_at_.load()));
}

}  // namespace torchbpf

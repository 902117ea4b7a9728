// What `run` and `watch` need for --state-dir, --on-finding and --listen.
#pragma once

#include <atomic>
#include <mutex>

#include "base/time.h"
#include "cli/commands.h"
#include "daemon/http_server.h"

namespace torchbpf {

// With the user who ran sudo. Fails if the folder cannot be used, but not if it is only slow to answer.
absl::StatusOr<engine::Actions> CheckedActions(const ActingOptions& acting);

// Serves /metrics and /healthz. The latter fails only on the word of a recent inspection, as a liveness probe ends the
// job.
class HealthServer {
 public:
  explicit HealthServer(UniqueFd listener);

  void Publish(const engine::Health& health);
  // No more is going to be published.
  void Abandon();

  std::string Whereabouts() const;

 private:
  HttpServer::Reply Health() const;
  HttpServer::Reply Metrics() const;
  std::optional<engine::Health> Current() const;

  mutable std::mutex mutex_;
  std::optional<engine::Health> health_;
  std::atomic<Nanos> published_at_ = MonotonicNow();
  HttpServer server_;
};

}  // namespace torchbpf

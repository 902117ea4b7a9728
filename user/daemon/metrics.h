// Prometheus's /metrics. The series are made afresh from each look, so a job's vanish with it.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "daemon/hangs.h"
#include "daemon/jobs.h"

namespace torchbpf {

// The daemon's own running totals.
struct Totals {
  uint64_t looks = 0;
  uint64_t incidents = 0;
  uint64_t failed_saves = 0;
  uint64_t lost_events = 0;
  Nanos tracing_ns = 0;
};

class Metrics {
 public:
  static absl::StatusOr<std::unique_ptr<Metrics>> Serve(const std::string& address);
  virtual ~Metrics() = default;

  virtual int port() const = 0;
  virtual void Publish(const Look& before, const Look& look, const Jobs& jobs, const std::list<Hang>& hangs) = 0;
  virtual void Publish(const Totals& totals) = 0;
};

}  // namespace torchbpf

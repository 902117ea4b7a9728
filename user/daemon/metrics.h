// Prometheus's /metrics. The series are made afresh from each inspection, so a job's vanish with it.
#pragma once

#include <map>
#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "daemon/http_server.h"
#include "daemon/jobs.h"
#include "daemon/rank_samples.h"
#include "monitor/finding_tracker.h"

namespace torchbpf {

// The daemon's own running totals.
struct Totals {
  uint64_t inspections = 0;
  uint64_t incidents = 0;
  uint64_t failed_saves = 0;
  uint64_t failed_inspections = 0;
  uint64_t lost_events = 0;
  uint64_t other_memory = 0;  // See HostSource::MemoryOutsideHeap.
  Nanos tracing_ns = 0;
};

// The latest inspection, and what was concluded from it. The metrics add no judgement of their own.
struct HostState {
  const Inspection& inspection;
  const Report& report;
  const Jobs& jobs;
  const std::list<Hang>& hangs;
  const std::map<std::string, Nanos>& still;  // As StillJobs gives it.
};

// The series of all jobs, in Prometheus's text format. `sampled` is by pid.
std::string JobSeries(const HostState& host, const std::map<int, SampledTime>& sampled);
std::string PulseSeries(Nanos age);
HttpServer::Reply MetricsReply(std::string series);

class Metrics {
 public:
  static absl::StatusOr<std::unique_ptr<Metrics>> Serve(const std::string& address);
  virtual ~Metrics() = default;

  virtual std::string address() const = 0;
  virtual void Publish(const Inspection& before, const HostState& host) = 0;
  virtual void Publish(const Totals& totals) = 0;
};

}  // namespace torchbpf

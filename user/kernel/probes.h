// Keeps the attached probes in step with the job and the budget. Detaching one uprobe takes most of 100 ms, so a
// thread of its own does the attaching and detaching.
#pragma once

#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "kernel/budget.h"
#include "kernel/poll_breakpoints.h"
#include "kernel/tracer.h"
#include "target/probe.h"
#include "torchbpf/suspected_poll.h"

namespace torchbpf {

// These two have one site each, which is nowhere. The first is bounded by time, and not by the budget: a loop that
// polls without sleeping would use that up at once.
inline constexpr Probe kSyscallProbe = {.name = "syscalls", .program = nullptr, .cost_per_hit = 0};
inline constexpr Probe kWakeupProbe = {.name = "wakeups", .program = nullptr, .cost_per_hit = 500};

class Probes {
 public:
  Probes(const Tracer& tracer, std::vector<Probe> probes, double budget_share);
  ~Probes();
  Probes(const Probes&) = delete;
  Probes& operator=(const Probes&) = delete;

  // Works out which probes fit the budget, for the next Set.
  void UpdateBudget(Nanos job_cpu_ns, const std::vector<bool>& stalled);

  // Attaches those of `sites` that fit the budget, and `traces` unless it is 0. It returns at once; the changes follow.
  void Set(const std::vector<ProbeSite>& sites, const Traces& traces);

  // Traces the polling loops of these threads, at no cost to any other. Returns whether it could for them all.
  bool FollowPolls(const std::map<int, poll_sites>& threads);

  // Blocks until the changes asked for have been made.
  void Settle();

  // Whether some of them are yet to be made.
  bool Changing() const;
  // When a probe was last attached.
  Nanos ArmedAt() const;

  SyscallTracing Tracing() const;

  // By number. The first are kSyscallProbe and kWakeupProbe.
  const std::vector<Probe>& all() const { return all_; }
  std::string NameOf(uint32_t number) const { return number < all_.size() ? all_[number].name : ""; }

  // Those whose records may have holes.
  std::vector<std::string> Incomplete() const;
  std::vector<ProbeStatus> Statuses() const;
  std::vector<Gap> Gaps() const;

 private:
  size_t NumberOf(const ProbeSite& site) const;
  bool IsOn(size_t probe) const;
  void Work();
  std::vector<Link> TakeStale();
  absl::StatusOr<std::vector<Link>> Attach(const ProbeSite& site) const;

  const Tracer& tracer_;
  std::vector<Probe> all_;
  ProbeBudget budget_;
  PollBreakpoints breakpoints_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::set<ProbeSite> wanted_;
  std::map<ProbeSite, std::vector<Link>> attached_;  // No links where attaching failed: it is not tried again.
  std::vector<std::string> errors_;
  SyscallTracing tracing_;
  Nanos armed_at_ = 0;
  bool settled_ = true;
  bool stopping_ = false;
  std::thread worker_;
};

}  // namespace torchbpf

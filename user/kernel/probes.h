// Keeps the attached probes in step with the job and the budget. Detaching one uprobe takes most of 100 ms, so a
// thread of its own does the attaching and detaching.
#pragma once

#include <array>
#include <condition_variable>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <thread>
#include <vector>

#include "base/files.h"
#include "kernel/budget.h"
#include "kernel/tracer.h"

namespace torchbpf {

// One function of one process. Probes are never planted host-wide, which would slow jobs that we do not watch.
struct ProbeSite {
  probe_id probe = PROBE_SYSCALLS;
  int pid = 0;
  Nanos process_start_ns = 0;
  std::shared_ptr<const UniqueFd> file;
  uint64_t offset = 0;
  std::pair<uint64_t, uint64_t> place;  // The process, and the address in it.
  uint64_t cookie = 0;

  auto operator<=>(const ProbeSite&) const = default;
};

class Probes {
 public:
  Probes(const Tracer& tracer, double budget_share);
  ~Probes();
  Probes(const Probes&) = delete;
  Probes& operator=(const Probes&) = delete;

  // Nothing is attached before the first call. It returns at once; the changes follow.
  void Update(const std::vector<ProbeSite>& sites, Nanos job_cpu_ns, const std::vector<bool>& stalled);

  // Blocks until the changes asked for have been made.
  void Settle();

  // The same without the budget, for one who bounds the cost by time.
  void Set(std::set<ProbeSite> wanted);

  // When a probe was last attached.
  Nanos ArmedAt() const;

  // The latest unbroken spell of the syscall programs. It has no end while they are attached.
  struct Spell {
    Nanos start = 0;
    std::optional<Nanos> end = 0;
  };
  Spell SyscallSpell() const;

  bool Allows(probe_id probe) const { return budget_.Allows(probe); }
  std::vector<ProbeStatus> Statuses() const;
  std::vector<Gap> Gaps() const;

 private:
  void Work();
  std::vector<Link> TakeStale();
  absl::StatusOr<std::vector<Link>> Attach(const ProbeSite& site) const;

  const Tracer& tracer_;
  ProbeBudget budget_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::set<ProbeSite> wanted_;
  std::map<ProbeSite, std::vector<Link>> attached_;  // No links where attaching failed: it is not tried again.
  std::array<std::string, PROBE_COUNT> errors_;
  Spell syscall_spell_;
  Nanos armed_at_ = 0;
  bool settled_ = true;
  bool stopping_ = false;
  std::thread worker_;
};

}  // namespace torchbpf

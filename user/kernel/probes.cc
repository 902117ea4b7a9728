#include "kernel/probes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/time.h"

namespace torchbpf {
namespace {

struct ProbeKind {
  const char* name;
  // What a hit costs inside a real job, cache misses included, which is several times its cost in a tight loop.
  // docs/performance.md has the measurements.
  Nanos cost_per_hit;
};

constexpr std::array<ProbeKind, PROBE_COUNT> kKinds = {{
    {"syscalls", 500},
    {"Engine::thread_main", 5000},
    {"ReadyQueue::pop", 5000},
    {"ProcessGroupGloo::enqueue", 5000},
}};

std::vector<Nanos> Costs() {
  std::vector<Nanos> costs(kKinds.size());
  std::ranges::transform(kKinds, costs.begin(), &ProbeKind::cost_per_hit);
  return costs;
}

}  // namespace

Probes::Probes(const Tracer& tracer, double budget_share)
    : tracer_(tracer), budget_(budget_share, Costs()), worker_([this] { Work(); }) {}

Probes::~Probes() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_all();
  worker_.join();
  // Most of a detach is spent waiting for an RCU grace period, and those overlap.
  std::vector<std::jthread> detachers;
  for (auto& site : attached_) detachers.emplace_back([&links = site.second] { links.clear(); });
}

void Probes::Update(const std::vector<ProbeSite>& uprobes, Nanos job_cpu_ns, const std::vector<bool>& stalled) {
  std::vector<uint64_t> hits;
  for (uint32_t probe = 0; probe < PROBE_COUNT; ++probe) hits.push_back(tracer_.Counter(probe));
  budget_.Update(MonotonicNow(), hits, job_cpu_ns, stalled);

  std::set<ProbeSite> wanted(uprobes.begin(), uprobes.end());
  wanted.insert({.probe = PROBE_SYSCALLS});
  std::erase_if(wanted, [this](const ProbeSite& site) { return !budget_.Allows(site.probe); });
  const std::lock_guard lock(mutex_);
  if (wanted == wanted_) return;
  wanted_ = std::move(wanted);
  settled_ = false;
  changed_.notify_all();
}

void Probes::Settle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return settled_; });
}

absl::StatusOr<std::vector<Link>> Probes::Attach(const ProbeSite& site) const {
  if (site.probe == PROBE_SYSCALLS) return tracer_.AttachSyscalls();
  absl::StatusOr<Link> link = tracer_.AttachUprobe(site.probe, site.pid, PathOfFd(site.file->get()), site.offset);
  std::vector<Link> links;
  if (absl::IsNotFound(link.status())) return links;  // A process that has just ended is no failure.
  if (!link.ok()) return link.status();
  links.push_back(*std::move(link));
  return links;
}

void Probes::Work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    const auto stale = std::ranges::find_if(attached_, [&](const auto& site) { return !wanted_.contains(site.first); });
    const auto missing =
        std::ranges::find_if(wanted_, [&](const ProbeSite& site) { return !attached_.contains(site); });
    if (stale != attached_.end()) {
      if (stale->first.probe == PROBE_SYSCALLS && !syscall_spell_.end) syscall_spell_.end = MonotonicNow();
      auto site = attached_.extract(stale);
      lock.unlock();
      site.mapped().clear();
      lock.lock();
    } else if (missing != wanted_.end()) {
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the set may change while it is unlocked.
      const ProbeSite site = *missing;
      lock.unlock();
      absl::StatusOr<std::vector<Link>> links = Attach(site);
      lock.lock();
      errors_.at(site.probe) = std::string(links.status().message());
      if (links.ok() && site.probe == PROBE_SYSCALLS) syscall_spell_ = {MonotonicNow(), std::nullopt};
      attached_[site] = links.ok() ? *std::move(links) : std::vector<Link>();
    } else {
      settled_ = true;
      changed_.notify_all();
      changed_.wait(lock, [this] { return !settled_ || stopping_; });
    }
  }
}

Probes::Spell Probes::SyscallSpell() const {
  const std::lock_guard lock(mutex_);
  return syscall_spell_;
}

std::vector<ProbeStatus> Probes::Statuses() const {
  const std::lock_guard lock(mutex_);
  std::vector<ProbeStatus> statuses;
  for (uint32_t probe = 0; probe < PROBE_COUNT; ++probe) {
    const bool on = std::ranges::any_of(
        attached_, [probe](const auto& site) { return site.first.probe == probe && !site.second.empty(); });
    const char* state = on ? "on" : errors_.at(probe).empty() ? "off" : "unavailable";
    statuses.push_back({kKinds.at(probe).name, budget_.Allows(probe) ? state : "off_budget", tracer_.Counter(probe),
                        budget_.HitsPerSecond(probe)});
  }
  return statuses;
}

std::vector<Gap> Probes::Gaps() const {
  const std::lock_guard lock(mutex_);
  std::vector<Gap> gaps;
  for (uint32_t probe = 0; probe < PROBE_COUNT; ++probe) {
    const char* name = kKinds.at(probe).name;
    if (!budget_.allows_any()) {
      // Only the syscall programs show a loop that polls for a lock file.
      gaps.push_back({"probe_over_budget", absl::StrCat("the ", name, " probe is off, as --overhead-budget is 0"), 0,
                      probe == PROBE_SYSCALLS});
    } else if (!budget_.Allows(probe)) {
      gaps.push_back({"probe_over_budget",
                      absl::StrFormat("the %s probe is off: at %.0f hits a second it does not fit --overhead-budget",
                                      name, budget_.HitsPerSecond(probe))});
    } else if (!errors_.at(probe).empty()) {
      gaps.push_back({.code = "probe_unavailable",
                      .message = absl::StrCat("the ", name, " probe could not be attached: ", errors_.at(probe)),
                      .could_hide_finding = probe == PROBE_SYSCALLS});
    }
  }
  return gaps;
}

}  // namespace torchbpf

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
    {"nccl", 5000},
}};

std::vector<Nanos> Costs() {
  std::vector<Nanos> costs(kKinds.size());
  std::ranges::transform(kKinds, costs.begin(), &ProbeKind::cost_per_hit);
  return costs;
}

// Most of a detach is spent waiting for an RCU grace period, and those overlap.
void Detach(std::vector<Link> links) {
  constexpr size_t kMaxThreads = 64;
  std::vector<std::jthread> detachers;
  for (size_t first = 0; first < std::min(links.size(), kMaxThreads); ++first) {
    detachers.emplace_back([&links, first] {
      for (size_t i = first; i < links.size(); i += kMaxThreads) links[i].reset();
    });
  }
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
  wanted_.clear();
  Detach(TakeStale());
}

std::vector<Link> Probes::TakeStale() {
  std::vector<Link> stale;
  for (auto site = attached_.begin(); site != attached_.end();) {
    if (wanted_.contains(site->first)) {
      ++site;
      continue;
    }
    if (site->first.probe == PROBE_SYSCALLS && !syscall_spell_.end) syscall_spell_.end = MonotonicNow();
    std::ranges::move(site->second, std::back_inserter(stale));
    site = attached_.erase(site);
  }
  return stale;
}

void Probes::Update(const std::vector<ProbeSite>& sites, Nanos job_cpu_ns, const std::vector<bool>& stalled) {
  std::vector<uint64_t> hits;
  for (uint32_t probe = 0; probe < PROBE_COUNT; ++probe) hits.push_back(tracer_.Counter(probe));
  budget_.Update(MonotonicNow(), hits, job_cpu_ns, stalled);

  std::set<ProbeSite> wanted(sites.begin(), sites.end());
  wanted.insert({.probe = PROBE_SYSCALLS});
  std::erase_if(wanted, [this](const ProbeSite& site) { return !budget_.Allows(site.probe); });
  Set(std::move(wanted));
}

Nanos Probes::ArmedAt() const {
  const std::lock_guard lock(mutex_);
  return armed_at_;
}

void Probes::Set(std::set<ProbeSite> wanted) {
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
  absl::StatusOr<Link> link = tracer_.AttachUprobe(site.probe, site.pid, PathOfFd(site.file->get()), site.offset,
                                                   site.cookie, {site.place.first, site.place.second});
  std::vector<Link> links;
  if (absl::IsNotFound(link.status())) return links;  // A process that has just ended is no failure.
  if (!link.ok()) return link.status();
  links.push_back(*std::move(link));
  return links;
}

void Probes::Work() {
  std::unique_lock lock(mutex_);
  while (!stopping_) {
    std::vector<Link> stale = TakeStale();
    const auto missing =
        std::ranges::find_if(wanted_, [&](const ProbeSite& site) { return !attached_.contains(site); });
    if (!stale.empty()) {
      lock.unlock();
      Detach(std::move(stale));
      lock.lock();
    } else if (missing != wanted_.end()) {
      // NOLINTNEXTLINE(performance-unnecessary-copy-initialization): the set may change while it is unlocked.
      const ProbeSite site = *missing;
      lock.unlock();
      absl::StatusOr<std::vector<Link>> links = Attach(site);
      lock.lock();
      errors_.at(site.probe) = std::string(links.status().message());
      armed_at_ = MonotonicNow();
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

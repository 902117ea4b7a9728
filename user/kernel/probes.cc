#include "kernel/probes.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/time.h"
#include "host/mapped_file.h"

namespace torchbpf {
namespace {

std::vector<Probe> WithTracepoints(std::vector<Probe> probes) {
  probes.insert(probes.begin(), {kSyscallProbe, kWakeupProbe});
  if (probes.size() > MAX_PROBES) std::abort();  // The runtimes are fixed at the build, so any test meets this.
  return probes;
}

std::vector<Nanos> Costs(const std::vector<Probe>& probes) {
  std::vector<Nanos> costs(probes.size());
  std::ranges::transform(probes, costs.begin(), &Probe::cost_per_hit);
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

Probes::Probes(const Tracer& tracer, std::vector<Probe> probes, double budget_share)
    : tracer_(tracer),
      all_(WithTracepoints(std::move(probes))),
      budget_(budget_share, Costs(all_)),
      breakpoints_(tracer),
      errors_(all_.size()),
      worker_([this] { Work(); }) {}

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

size_t Probes::NumberOf(const ProbeSite& site) const {
  return std::ranges::find(all_, site.probe, &Probe::name) - all_.begin();
}

std::vector<std::string> Probes::Incomplete() const {
  const bool lost = tracer_.Counter(COUNTER_LOST_RECORDS) > 0;
  std::vector<std::string> names;
  for (size_t probe = 0; probe < all_.size(); ++probe) {
    if (lost || !budget_.Allows(probe)) names.emplace_back(all_[probe].name);
  }
  return names;
}

std::vector<Link> Probes::TakeStale() {
  std::vector<Link> stale;
  for (auto site = attached_.begin(); site != attached_.end();) {
    if (wanted_.contains(site->first)) {
      ++site;
      continue;
    }
    if (NumberOf(site->first) == PROBE_SYSCALLS && std::exchange(tracing_.on, false)) {
      tracer_.MuteSyscalls();
      tracing_.until = MonotonicNow();
    }
    if (NumberOf(site->first) == PROBE_WAKEUPS) tracing_.wakeups_since = 0;
    std::ranges::move(site->second, std::back_inserter(stale));
    site = attached_.erase(site);
  }
  return stale;
}

void Probes::UpdateBudget(Nanos job_cpu_ns, const std::vector<bool>& stalled) {
  std::vector<uint64_t> hits;
  for (uint32_t probe = 0; probe < all_.size(); ++probe) hits.push_back(tracer_.Counter(probe));
  budget_.Update(MonotonicNow(), hits, job_cpu_ns, stalled);
}

bool Probes::Changing() const {
  const std::lock_guard lock(mutex_);
  return !settled_;
}

Nanos Probes::ArmedAt() const {
  const std::lock_guard lock(mutex_);
  return armed_at_;
}

void Probes::Set(const std::vector<ProbeSite>& sites, const Traces& traces) {
  std::set<ProbeSite> wanted(sites.begin(), sites.end());
  std::erase_if(wanted, [this](const ProbeSite& site) { return !budget_.Allows(NumberOf(site)); });
  if (traces.syscalls && budget_.allows_any()) wanted.insert({.probe = kSyscallProbe.name});
  if (traces.wakeups && budget_.allows_any()) wanted.insert({.probe = kWakeupProbe.name});
  const std::lock_guard lock(mutex_);
  if (wanted == wanted_) return;
  wanted_ = std::move(wanted);
  settled_ = false;
  changed_.notify_all();
}

bool Probes::FollowPolls(const std::map<int, poll_sites>& threads) {
  if (!budget_.allows_any()) return threads.empty();
  const SyscallTracing tracing = Tracing();
  return breakpoints_.Follow(threads, tracing.on ? tracing.since : MonotonicNow());
}

void Probes::Settle() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this] { return settled_; });
}

absl::StatusOr<std::vector<Link>> Probes::Attach(const ProbeSite& site) const {
  if (NumberOf(site) == PROBE_SYSCALLS) return tracer_.AttachSyscalls();
  if (NumberOf(site) == PROBE_WAKEUPS) return tracer_.AttachWakeups();
  const auto* file = dynamic_cast<const MappedFile*>(site.file.get());
  const std::optional<uint64_t> offset = file != nullptr ? file->elf().FileOffsetOf(site.address) : std::nullopt;
  if (!offset) return std::vector<Link>();
  const size_t number = NumberOf(site);
  absl::StatusOr<Link> link = tracer_.AttachUprobe(all_[number].program, site.tid, PathOfFd(file->elf().fd()->get()),
                                                   *offset, site.cookie | number << PROBE_NUMBER_SHIFT,
                                                   {static_cast<uint64_t>(site.pid), site.address + site.bias});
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
      errors_.at(NumberOf(site)) = std::string(links.status().message());
      armed_at_ = MonotonicNow();
      if (links.ok() && NumberOf(site) == PROBE_SYSCALLS) {
        std::tie(tracing_.on, tracing_.since) = std::pair(true, armed_at_);
      }
      if (links.ok() && NumberOf(site) == PROBE_WAKEUPS) tracing_.wakeups_since = armed_at_;
      attached_[site] = links.ok() ? *std::move(links) : std::vector<Link>();
    } else {
      settled_ = true;
      changed_.notify_all();
      changed_.wait(lock, [this] { return !settled_ || stopping_; });
    }
  }
}

SyscallTracing Probes::Tracing() const {
  const std::lock_guard lock(mutex_);
  SyscallTracing tracing = tracing_;
  tracing.followed = breakpoints_.Followed();
  return tracing;
}

bool Probes::IsOn(size_t probe) const {
  return std::ranges::any_of(attached_,
                             [&](const auto& site) { return NumberOf(site.first) == probe && !site.second.empty(); });
}

std::vector<ProbeStatus> Probes::Statuses() const {
  const std::lock_guard lock(mutex_);
  std::vector<ProbeStatus> statuses;
  for (uint32_t probe = 0; probe < all_.size(); ++probe) {
    const bool over = !budget_.Allows(probe) && !wanted_.contains({.probe = all_.at(probe).name});
    const char* state = IsOn(probe) ? "on" : errors_.at(probe).empty() ? "off" : "unavailable";
    statuses.push_back(
        {all_.at(probe).name, over ? "off_budget" : state, tracer_.Counter(probe), budget_.HitsPerSecond(probe)});
  }
  return statuses;
}

std::vector<Gap> Probes::Gaps() const {
  const std::lock_guard lock(mutex_);
  std::vector<Gap> gaps;
  for (uint32_t probe = 0; probe < all_.size(); ++probe) {
    const char* name = all_.at(probe).name;
    if (!budget_.allows_any()) {
      // Only the syscall programs show a loop that polls for a lock file.
      gaps.push_back({GapCode::kProbeOverBudget, absl::StrCat("the ", name, " probe is off, as --overhead-budget is 0"),
                      0, probe == PROBE_SYSCALLS});
    } else if (!budget_.Allows(probe) && !wanted_.contains({.probe = name})) {
      gaps.push_back({GapCode::kProbeOverBudget,
                      absl::StrFormat("the %s probe is off: at %.0f hits a second it does not fit --overhead-budget",
                                      name, budget_.HitsPerSecond(probe))});
    } else if (!errors_.at(probe).empty()) {
      gaps.push_back({.code = GapCode::kProbeUnavailable,
                      .message = absl::StrCat("the ", name, " probe could not be attached: ", errors_.at(probe)),
                      .could_hide_finding = probe <= PROBE_WAKEUPS});
    }
  }
  return gaps;
}

}  // namespace torchbpf

#include "kernel/poll_breakpoints.h"

#include <algorithm>
#include <set>

namespace torchbpf {
namespace {

constexpr size_t kMaxThreadsFollowed = 256;

}  // namespace

// Empty unless all could be set. A processor has few, and a debugger may have taken some.
std::vector<Link> PollBreakpoints::Attach(int tid, const poll_sites& sites) const {
  if (sites.check == 0) return {};
  // Both calls may go through one instruction, as they do from glibc 2.41.
  std::set<uint64_t> returns = {sites.check, sites.sleep};
  returns.erase(0);
  std::vector<Link> links;
  links.reserve(returns.size() + 1);
  for (const uint64_t after : returns) links.push_back(tracer_.BreakBeforeSyscall(tid, after));
  links.push_back(tracer_.BreakAfterSyscall(tid, sites.check));
  if (std::ranges::any_of(links, [](const Link& link) { return !link; })) links.clear();
  return links;
}

bool PollBreakpoints::Follow(const std::map<int, poll_sites>& threads, Nanos traced_since) {
  std::erase_if(threads_, [&](const auto& known) {
    const auto wanted = threads.find(known.first);
    return wanted == threads.end() || wanted->second.check != known.second.sites.check ||
           wanted->second.sleep != known.second.sites.sleep;
  });
  for (const auto& [tid, sites] : threads) {
    if (threads_.contains(tid)) continue;
    std::vector<Link> links = threads_.size() < kMaxThreadsFollowed ? Attach(tid, sites) : std::vector<Link>();
    if (!links.empty()) threads_[tid] = {sites, traced_since, std::move(links)};
  }
  return threads_.size() == threads.size();
}

std::map<int, Nanos> PollBreakpoints::Followed() const {
  std::map<int, Nanos> followed;
  for (const auto& [tid, thread] : threads_) followed[tid] = thread.since;
  return followed;
}

}  // namespace torchbpf

#include "daemon/hangs.h"

#include <algorithm>
#include <map>
#include <utility>

namespace torchbpf {
namespace {

constexpr Nanos kActivityLingers = 30 * kSecond;

std::set<int> Ids(const Finding& finding, int Entry::*id) {
  std::set<int> ids;
  for (const std::vector<Entry>* entries : {&finding.culprits, &finding.waiters}) {
    for (const Entry& entry : *entries) ids.insert(entry.gone ? 0 : entry.*id);
  }
  ids.erase(0);
  return ids;
}

bool Overlaps(const Hang& hang, const Finding& finding) {
  return std::ranges::any_of(Ids(finding, &Entry::tid), [&](int tid) { return hang.tids.contains(tid); });
}

bool SameCulprits(const Hang& hang, const Finding& finding) {
  return std::ranges::is_permutation(hang.finding.culprits, finding.culprits, {}, &Entry::tid, &Entry::tid) &&
         Overlaps(hang, finding);
}

// A wait that keeps timing out is seen to go on only during a spell. After that, it does if no one has moved.
bool StillInPlace(const Hang& hang, const Look& look) {
  const auto in_place = [&](const Thread& thread) {
    return hang.tids.contains(thread.tid) && thread.in_place_ns >= look.time_ns - hang.traced_at;
  };
  return hang.traced_at > 0 && std::ranges::count_if(look.threads, in_place) == std::ssize(hang.tids);
}

void Refresh(Hang& hang, Finding finding, Nanos now, bool traced) {
  const Activity activity = finding.activity.value_or(Activity::kIdle);
  if (activity != Activity::kIdle) hang.active_at = now;
  if (activity != Activity::kIdle || now - hang.active_at > kActivityLingers) hang.activity = activity;
  hang.pids = Ids(finding, &Entry::pid);
  hang.tids = Ids(finding, &Entry::tid);
  hang.finding = std::move(finding);
  hang.traced_at = traced ? now : 0;
  hang.missed = false;
}

}  // namespace

bool Hangs::HasNew(const std::vector<Finding>& findings) const {
  return findings.size() > standing_.size() || std::ranges::any_of(findings, [&](const Finding& finding) {
           return std::ranges::none_of(standing_, [&](const Hang& hang) { return Overlaps(hang, finding); });
         });
}

std::vector<Hang> Hangs::Update(const Look& look, std::vector<Finding> findings, bool traced) {
  std::list<Hang> old = std::exchange(standing_, {});
  for (const auto same : {SameCulprits, Overlaps}) {
    for (auto finding = findings.begin(); finding != findings.end();) {
      const auto hang = std::ranges::find_if(old, [&](const Hang& other) { return same(other, *finding); });
      if (hang == old.end()) {
        ++finding;
        continue;
      }
      Refresh(*hang, std::move(*finding), look.time_ns, traced);
      standing_.splice(standing_.end(), old, hang);
      finding = findings.erase(finding);
    }
  }
  for (Finding& finding : findings) Refresh(standing_.emplace_back(), std::move(finding), look.time_ns, traced);
  std::vector<Hang> cleared;
  for (Hang& hang : old) {
    const bool stands = (!traced && StillInPlace(hang, look)) || !std::exchange(hang.missed, true);
    if (stands) {
      standing_.push_back(std::move(hang));
    } else {
      cleared.push_back(std::move(hang));
    }
  }
  return cleared;
}

}  // namespace torchbpf

#include "runtimes/cpython/reach_index.h"

#include <algorithm>

namespace torchbpf::python {

ReachIndex::ReachIndex(const std::vector<Interpreter*>& pythons, KeyOf key_of) : key_of_(key_of) {
  for (Interpreter* python : pythons) {
    for (const auto& [tid, thread] : python->threads()) all_.push_back({python, &thread});
  }
  put_off_ = all_;
}

void ReachIndex::Add(const JobView& job, Nanos since, Entry entry) {
  entry.reach = &ReachOf(job, *entry.python, *entry.thread, since);
  if (entry.reach->complete) {
    oldest_ = std::min(oldest_.value_or(job.now), entry.reach->found_at);
  } else {
    incomplete_.push_back(entry);
  }
  for (const Address object : entry.reach->objects) {
    const uint64_t key = key_of_(*entry.python, object);
    if (key == 0) continue;
    std::vector<Entry>& entries = by_key_[key];
    if (entries.empty() || entries.back().thread != entry.thread) entries.push_back(entry);
  }
}

void ReachIndex::Prepare(const JobView& job, Nanos since, uint64_t question,
                         const std::function<bool(const Entry&)>& excused) {
  // All are then followed anew, so that this happens at most once for each.
  if (oldest_ && *oldest_ < since) {
    by_key_.clear();
    incomplete_.clear();
    put_off_ = all_;
    question_.reset();
    oldest_.reset();
    fresh_ = true;
  }
  if (std::exchange(question_, question) == question) return;
  std::erase_if(put_off_, [&](const Entry& entry) {
    if (excused(entry)) return false;
    Add(job, fresh_ ? job.now : since, entry);
    return true;
  });
}

}  // namespace torchbpf::python

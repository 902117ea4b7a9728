// One copy of each list, for as long as someone holds it: the snapshots of a job's hosts mostly say the same.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <string>

#include "absl/container/flat_hash_map.h"

namespace torchbpf {

template <typename T>
class Pool {
 public:
  // `key` must tell all values apart.
  template <typename Maker>
  std::shared_ptr<const T> Get(const std::string& key, Maker make) {
    const std::lock_guard lock(mutex_);
    if (values_.size() >= sweep_at_) {
      absl::erase_if(values_, [](const auto& entry) { return entry.second.expired(); });
      sweep_at_ = std::max(kFirstSweep, 2 * values_.size());
    }
    std::weak_ptr<const T>& slot = values_[key];
    std::shared_ptr<const T> value = slot.lock();
    if (!value) slot = value = std::make_shared<const T>(make());
    return value;
  }

 private:
  static constexpr size_t kFirstSweep = 256;

  std::mutex mutex_;
  absl::flat_hash_map<std::string, std::weak_ptr<const T>> values_;
  size_t sweep_at_ = kFirstSweep;
};

}  // namespace torchbpf

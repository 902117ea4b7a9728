// One copy of each stack, history or value, for as long as someone holds it: the snapshots of a job's hosts mostly say
// the same.
#pragma once

#include <algorithm>
#include <memory>
#include <mutex>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/hash/hash.h"
#include "snapshot/fields.h"

namespace torchbpf {

// Hashes a struct by its fields, and what is already pooled by its address.
template <typename T>
struct Contents {
  const T& value;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const Contents& contents) {
    const T& value = contents.value;
    if constexpr (kIsOpenEnum<T>) {
      return Hash::combine(std::move(hash), absl::string_view(value.name()));
    } else if constexpr (std::is_scalar_v<T> || TextField<T> || SharedPointer<T> || Optional<T>) {
      return Hash::combine(std::move(hash), value);
    } else if constexpr (Vector<T>) {
      for (const auto& element : value)
        hash = Hash::combine(std::move(hash), Contents<typename T::value_type>{element});
      return Hash::combine(std::move(hash), value.size());
    } else {
      ForEachField<T>([&]<typename Field>(const char* /*name*/, Field T::*member) {
        hash = Hash::combine(std::move(hash), Contents<Field>{value.*member});
      });
      return hash;
    }
  }
};

template <typename T>
class Pool {
 public:
  static std::shared_ptr<const T> Share(T value) {
    const size_t hash = absl::Hash<Contents<T>>()({value});
    return Get(
        hash, [&](const T& known) { return known == value; }, [&] { return std::move(value); });
  }

  // For a value that is costly to make. Of two that differ and have one hash, the later one is kept.
  template <typename Test, typename Maker>
  static std::shared_ptr<const T> Get(size_t hash, Test is_wanted, Maker make) {
    Pool& pool = Instance();
    std::unique_lock lock(pool.mutex_);
    const auto found = pool.values_.find(hash);
    std::shared_ptr<const T> value = found != pool.values_.end() ? found->second.lock() : nullptr;
    lock.unlock();
    if (value && is_wanted(*value)) return value;
    value = std::make_shared<const T>(make());
    lock.lock();
    // Another thread may have made it meanwhile.
    if (auto other = pool.values_[hash].lock(); other && is_wanted(*other)) return other;
    if (pool.values_.size() >= pool.sweep_at_) {
      absl::erase_if(pool.values_, [](const auto& entry) { return entry.second.expired(); });
      pool.sweep_at_ = std::max(kFirstSweep, 2 * pool.values_.size());
    }
    pool.values_[hash] = value;
    return value;
  }

  // For a value that is spelt out from a much shorter `key`, which is kept and compared in its place.
  template <typename Key, typename Maker>
  static std::shared_ptr<const T> ByKey(const Key& key, Maker make) {
    using Keyed = std::pair<Key, T>;
    const std::shared_ptr<const Keyed> keyed = Pool<Keyed>::Get(
        absl::Hash<Key>()(key), [&](const Keyed& known) { return known.first == key; },
        [&] { return Keyed(key, make()); });
    return {keyed, &keyed->second};
  }

 private:
  static constexpr size_t kFirstSweep = 256;

  static Pool& Instance() {
    static Pool& pool = *new Pool;  // Freeing it would only delay the exit.
    return pool;
  }

  std::mutex mutex_;
  absl::flat_hash_map<size_t, std::weak_ptr<const T>> values_;
  size_t sweep_at_ = kFirstSweep;
};

}  // namespace torchbpf

// Recognises a process that several snapshots show.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Without BPF, each torchbpf works a start out from two clocks, which it cannot read at the same instant.
inline bool IsSameStart(Nanos left, Nanos right) { return std::abs(left - right) < 5 * kMillisecond; }

class KnownProcesses {
 public:
  // The `snapshot` with which it was added, if it was. Its start also tells apart two hosts of one name.
  std::optional<int> Find(const std::string& host, const Process& process) const {
    const auto found = starts_.find(KeyOf(host, process));
    if (found == starts_.end()) return std::nullopt;
    for (const auto& [start, snapshot] : found->second) {
      if (IsSameStart(start, process.start_ns)) return snapshot;
    }
    return std::nullopt;
  }

  void Add(const std::string& host, const Process& process, int snapshot) {
    starts_[KeyOf(host, process)].emplace_back(process.start_ns, snapshot);
  }

 private:
  static std::pair<std::string, int> KeyOf(const std::string& host, const Process& process) {
    return {host, process.local_pid != 0 ? process.local_pid : process.pid};
  }

  absl::flat_hash_map<std::pair<std::string, int>, std::vector<std::pair<Nanos, int>>> starts_;
};

}  // namespace torchbpf

// Recognises a process that several snapshots show.
#pragma once

#include <cstdlib>
#include <optional>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Without BPF, each torchbpf works a start out from two clocks, which it cannot read at the same instant.
inline bool IsSameStart(Nanos left, Nanos right) { return std::abs(left - right) < 5 * kMillisecond; }

class KnownProcesses {
 public:
  // The `snapshot` with which it was added, if it was. Its start also tells apart two hosts of one name.
  std::optional<int> Find(const std::string& host, const Process& process) const {
    const auto of_host = starts_.find(host);
    if (of_host == starts_.end()) return std::nullopt;
    const auto found = of_host->second.find(PidOf(process));
    if (found == of_host->second.end()) return std::nullopt;
    for (const auto& [start, snapshot] : found->second) {
      if (IsSameStart(start, process.start_ns)) return snapshot;
    }
    return std::nullopt;
  }

  void Add(const std::string& host, const Process& process, int snapshot) {
    starts_[host][PidOf(process)].emplace_back(process.start_ns, snapshot);
  }

 private:
  using Starts = absl::InlinedVector<std::pair<Nanos, int>, 1>;  // Each with its snapshot.

  static int PidOf(const Process& process) { return process.local_pid != 0 ? process.local_pid : process.pid; }

  absl::flat_hash_map<std::string, absl::flat_hash_map<int, Starts>> starts_;  // By host and pid.
};

}  // namespace torchbpf

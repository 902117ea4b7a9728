#include "daemon/rank_samples.h"

#include <set>

#include "capture/sampled_waits.h"

namespace torchbpf {

void SampleRanks(const Inspection& before, const Inspection& inspection, std::map<int, SampledTime>& ranks) {
  std::set<int> in_collective;
  std::set<int> awaiting_input;
  for (const Thread& thread : inspection.threads) {
    if (thread.library_thread) continue;
    const Resource* awaited = thread.wait ? &inspection.resources[thread.wait->resource] : nullptr;
    if (awaited != nullptr && (awaited->in_group || awaited->on_device)) in_collective.insert(thread.pid);
    if ((awaited != nullptr && awaited->kind == WaitKind::kLoaderBatch) ||
        (thread.tid == thread.pid && thread.stack && GetsInput(*thread.stack))) {
      awaiting_input.insert(thread.pid);
    }
  }
  std::map<int, SampledTime> now;
  for (const Rank& rank : inspection.ranks) {
    if (rank.state != Rank::State::kLive || now.contains(rank.pid)) continue;
    SampledTime& time = now[rank.pid];
    if (!ranks.contains(rank.pid)) continue;
    time = ranks.at(rank.pid);
    (in_collective.contains(rank.pid)    ? time.collectives
     : awaiting_input.contains(rank.pid) ? time.input
                                         : time.other) += inspection.time_ns - before.time_ns;
  }
  ranks = std::move(now);
}

}  // namespace torchbpf

// The probes on NCCL's entry points, and the calls that they have seen.
#pragma once

#include <deque>
#include <map>
#include <vector>

#include "runtimes/nccl/library.h"
#include "runtimes/nccl/probe_record.h"

namespace torchbpf::nccl {

inline constexpr Probe kCallProbe = {.name = "nccl", .program = "on_nccl_call", .records_kept = 4096};

std::vector<ProbeSite> ProbeSitesOf(const ProcessView& process, const Module& library);

class CallLog {
 public:
  // Takes over the records that have come in since the last inspection.
  void Update(const ProcessView& process);

  // Oldest first. A collective has no sequence number unless its communicator's count is known.
  const std::deque<NcclCall>& calls() const { return calls_; }

  // Its collectives so far, if we have seen them all from its making.
  std::optional<int64_t> Counted(Address communicator) const;

 private:
  struct Count {
    uint64_t launched = 0;
    int64_t since = 0;  // Calls since `launched` was last seen to change.
    bool from_birth = false;
  };

  void Add(int tid, const nccl_record& record);
  void Number(const nccl_record& record, NcclCall& call);

  std::deque<NcclCall> calls_;
  std::map<Address, Count> counts_;
  std::map<int, int> group_depths_;  // By tid.
  nccl_record last_{};
  int unclaimed_births_ = 0;
  bool missed_ = false;
};

}  // namespace torchbpf::nccl

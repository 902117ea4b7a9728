// Gloo's TCP transport: what a thread that waits on a buffer is waiting for.
#pragma once

#include <optional>
#include <vector>

#include "target/job_view.h"
#include "target/rtti.h"

namespace torchbpf::gloo {

struct Transfer {
  bool sends = false;
  Address context = 0;  // The transport's, which belongs to one group.
  // These two are known until the data starts to flow, and not for a receive from any rank.
  std::optional<int> peer;
  std::optional<uint32_t> tag;
  std::optional<Nanos> timeout_in_ns;
};

// Nothing unless the thread is blocked on a buffer.
std::optional<Transfer> TransferOf(const ThreadView& thread, Rtti& rtti, const JobView& job);

bool IsTransportContext(Rtti& rtti, Address object);

// A transport context starts with its rank and its group's size.
std::optional<std::array<int32_t, 2>> RankAndSize(Memory& memory, Address context);

}  // namespace torchbpf::gloo

// Picks out the threads about which tracing could tell more than inspections do.
#pragma once

#include <optional>

#include "target/job_view.h"
#include "torchbpf/suspected_poll.h"

namespace torchbpf {

// What a recogniser has said of a thread's wait: see SeenWait.
struct TracingHints {
  bool short_sleep = false;
  bool needs_tracing = false;
};

// `thread` is one of the inspection's, and `view` is the same thread.
std::optional<SuspectedPoll> SuspectPoll(const JobView& job, const Inspection& inspection, const Thread& thread,
                                         const ThreadView& view, TracingHints hints);

}  // namespace torchbpf

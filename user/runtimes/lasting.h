// A busy job is always in some short wait, and finding who could end one is expensive. So a recogniser does that only
// for a wait that has lasted.
#pragma once

#include "target/job_view.h"

namespace torchbpf {

inline constexpr Nanos kLastingSleep = 50 * kMillisecond;
inline constexpr Nanos kLastingLoop = 500 * kMillisecond;

// The kernel's clock for a sleeping thread can lag, so a thread that has not run since the last inspection counts too.
inline bool SleepLasts(const ThreadView& thread) { return !thread.ran || thread.facts.asleep_ns >= kLastingSleep; }

// It may keep waking, but every inspection has found it on the same lines of the user's code.
inline bool StaysInPlace(const JobView& job, const ThreadView& thread) {
  return job.now - thread.in_place_since >= kLastingLoop;
}

// The threads of libraries that the job's own threads wait for, directly or not. They are not idle, whatever they
// await.
struct RelayThreads {
  std::set<int> tids;
};

inline bool IsRelay(const JobView& job, const ThreadView& thread) {
  return job.notes.Get<RelayThreads>().tids.contains(thread.tid());
}

}  // namespace torchbpf

// What a thread's wait means. The rest of the analysis reads this, and not the flags that capture has recorded.
#pragma once

#include <vector>

#include "torchbpf/nanos.h"

namespace torchbpf {

class JobGraph;
class InspectionIndex;
struct Thread;

enum class Expectation {
  kOwed,     // A healthy program always gets it. Past the threshold it is a stall, whoever waits.
  kReply,    // An answer that may rightly take long. It is a stall if someone depends on it and no work lies behind it.
  kWork,     // New work, which need never come.
  kUnknown,  // The wait does not tell, so only its provider can make it a stall.
};

enum class Wakeup {
  kNever,
  kTimeout,  // It may give up, so no cycle through it is final before the threshold.
  kPoll,     // A loop around a timeout, which may also be watching something that cannot be seen.
};

struct WaitMeaning {
  Expectation expectation = Expectation::kUnknown;
  Wakeup wakeup = Wakeup::kNever;
  // The thread has nothing to do: it expects work, or it is a library's, and keeps a request open to hear of some.
  bool idle = false;
};

// Whether a wait or a lack of progress is too old to have been caught in passing. Those behind one hang begin at
// different times, so this takes only half the threshold.
inline bool IsLasting(Nanos age, Nanos threshold) { return age >= threshold / 2; }

// Whether it is in a request that has to be answered.
bool IsRequest(const Thread& thread);

// For a thread that waits. A wait that --ignore matches has become one for work by then: see IgnoreWaits.
WaitMeaning ClassifyWait(const InspectionIndex& job, int index);

// Whether the thread waits in a group only to be sent something by one rank.
bool OnlyReceives(const InspectionIndex& job, int index);

// Whether the thread has nothing to do until a request comes, and one can reach it.
bool AwaitsRequests(const JobGraph& graph, int index);

// The threads that wait to receive from a rank that awaits requests. Their waits are for work too.
std::vector<int> FollowersOfIdleLeaders(const JobGraph& graph);

}  // namespace torchbpf

#include "capture/suspects.h"

#include <algorithm>

namespace torchbpf {
namespace {

constexpr Nanos kSliceOfCpu = 20 * kMillisecond;
// The end of a long sleep looks like a short one.
constexpr Nanos kLongestShortSleep = 6 * kSecond;

}  // namespace

std::optional<SuspectedPoll> SuspectPoll(const JobView& job, const Inspection& inspection, const Thread& thread,
                                         const ThreadView& view, TracingHints hints) {
  const thread_history& history = view.facts.history;
  const std::optional<Wait>& wait = thread.wait;
  SuspectedPoll poll{.tid = thread.tid,
                     .place = view.place,
                     .lasted_ns = std::max(thread.in_place_ns, thread.quiet_ns.value_or(0)),
                     .quiet_ns = thread.quiet_ns.value_or(0),
                     .rounds = history.sleeps,
                     .checks_file = history.poll.check != FILE_CHECK_NONE &&
                                    static_cast<Nanos>(history.poll.last_ns) >= job.TracingOf(thread.tid).since};
  if (wait && wait->must_end && wait->timed && hints.needs_tracing) {
    poll.kind = SuspectedPoll::Kind::kRetries;
    return poll;
  }
  if (thread.library_thread && view.script.empty()) return std::nullopt;
  using enum WaitKind;
  const bool fails =
      wait && inspection.resources[wait->resource].kind == kRetry && history.poll.check == FILE_CHECK_ERROR;
  const bool on_file = fails || (wait && wait->timed &&
                                 inspection.resources[wait->resource].kind.IsOneOf({kLockFile, kFileLock, kFilePoll}));
  if (on_file && (wait->must_end || (fails && !wait->idle && wait->first_seen_ns < inspection.time_ns))) {
    poll.lock = history.poll.first_ns;
    poll.lock_age_ns = wait->age_ns;
  }
  if (thread.busy && thread.state == ThreadState::kRunning && (on_file || !wait)) {
    poll.kind = SuspectedPoll::Kind::kRuns;
    poll.rounds = thread.cpu_ns / kSliceOfCpu;
    return poll;
  }
  return on_file || (hints.short_sleep && thread.asleep_ns < kLongestShortSleep) ? std::optional(poll) : std::nullopt;
}

}  // namespace torchbpf

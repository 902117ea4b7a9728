#include "monitor/trace_policy.h"

#include <algorithm>
#include <utility>

#include "base/text.h"
#include "monitor/timing.h"

namespace torchbpf {
namespace {

// Native code without a frame of the user's has no place to go by.
uint64_t PlaceKey(const SuspectedPoll& poll) { return poll.place != 0 ? poll.place : Fingerprint(poll.tid); }
uint64_t ThreadKey(const SuspectedPoll& poll) { return Fingerprint(poll.tid, poll.place); }

}  // namespace

TracePolicy::TracePolicy(Nanos threshold)
    : TracePolicy(threshold, std::min(threshold / timing::kThresholdPerSuspicion, timing::kLongestBeforeDoubt)) {}

// Once the programs are attached anyway, answers that are half used up are renewed along with it.
bool TracePolicy::Answered(const SuspectedPoll& poll, Nanos now) const {
  const auto trusted = [&](uint64_t key) {
    const auto answer = answers_.find(key);
    return answer != answers_.end() && now < answer->second.until - (traces_.syscalls ? answer->second.length / 2 : 0);
  };
  if (!poll.lock && trusted(PlaceKey(poll))) return true;
  if (!trusted(ThreadKey(poll))) return false;
  // Getting a busy lock may be the job's only sign of progress, so it is asked again before the job is called still.
  const Answer& answer = answers_.at(ThreadKey(poll));
  const Nanos ask_at = now - poll.quiet_ns + threshold_ * timing::kThirdsQuietBeforeAskingAgain / 3;
  return now < ask_at || answer.until - answer.length >= ask_at;
}

void TracePolicy::Trust(uint64_t key, Nanos now, Nanos longest) {
  Answer& answer = answers_[key];
  // The workers of a pool give the same answer together.
  if (answer.until == now + answer.length) return;
  answer.length = std::clamp(timing::kAnswerGrowth * answer.length, threshold_, std::max(longest, threshold_));
  answer.until = now + answer.length;
}

bool TracePolicy::Settle(Doubt& doubt, const SuspectedPoll* poll, Nanos now) {
  SuspectedPoll& first = doubt.first;
  doubt.inspections_missed = poll == nullptr ? doubt.inspections_missed + 1 : 0;
  const bool got_through = poll == nullptr ? doubt.inspections_missed > timing::kInspectionsToLoseASuspect
                                           : first.lock && first.lock != poll->lock;
  if (got_through) {
    Trust(ThreadKey(first), now, first.lock ? threshold_ : timing::kLongestAnswer);
    return true;
  }
  if (poll == nullptr) return false;
  if (std::exchange(first.kind, poll->kind) != poll->kind) first.rounds = poll->rounds;
  first.lock = poll->lock;
  first.checks_file = poll->checks_file;
  const bool went_round = poll->rounds - first.rounds >= (poll->checks_file ? timing::kRoundsToTrace : 1) ||
                          now - doubt.since > timing::kLongestTraceOfSleeps;
  if (!went_round || (poll->lock && poll->lock_age_ns < threshold_)) return false;
  // That a loop checks no file is a fact about its code, whoever runs it.
  Trust(poll->checks_file ? ThreadKey(*poll) : PlaceKey(*poll), now, timing::kLongestAnswer);
  return true;
}

bool TracePolicy::Update(Nanos now, const std::vector<SuspectedPoll>& polls, bool everything) {
  spent_ = total(now);
  last_inspection_ = now;
  next_inspection_ = next_doubt_ = kNever;
  absl::erase_if(answers_, [&](const auto& answer) { return now > answer.second.until + timing::kLongestAnswer; });

  absl::flat_hash_map<int, const SuspectedPoll*> by_tid;
  for (const SuspectedPoll& poll : polls) {
    if (poll.kind != SuspectedPoll::Kind::kRetries) by_tid[poll.tid] = &poll;
  }
  for (auto doubt = doubts_.begin(); doubt != doubts_.end();) {
    const auto poll = by_tid.find(doubt->first);
    const auto judged = doubt++;
    if (Settle(judged->second, poll != by_tid.end() ? poll->second : nullptr, now)) doubts_.erase(judged);
  }

  ++inspections_without_retries_;
  bool retries = traces_.wakeups && inspections_without_retries_ <= timing::kInspectionsToLoseASuspect;
  for (const SuspectedPoll& poll : polls) {
    if (poll.kind != SuspectedPoll::Kind::kRetries && (doubts_.contains(poll.tid) || Answered(poll, now))) continue;
    if (poll.lasted_ns < patience_) {
      next_doubt_ = std::min(next_doubt_, now + patience_ + timing::kPastThreshold);
    } else if (poll.kind == SuspectedPoll::Kind::kRetries) {
      retries = true;
      inspections_without_retries_ = 0;
    } else {
      doubts_[poll.tid] = {poll, now};
    }
  }
  Traces wanted{.syscalls = everything, .wakeups = everything || retries};
  for (const auto& [tid, doubt] : doubts_) {
    if (doubt.first.lock && doubt.first.checks_file) {
      wanted.pollers.insert(tid);
    } else {
      wanted.syscalls = true;
    }
    next_inspection_ = std::min(
        next_inspection_,
        now + std::clamp((now - doubt.since) / 2, timing::kShortestWhileTracing, timing::kLongestWhileTracing));
  }
  return std::exchange(traces_, wanted) != wanted;
}

}  // namespace torchbpf

// Decides when tracepoints are attached: only while some wait is in doubt. Each thread's doubt is settled by itself, so
// no job has to wait for its turn. Once a thread is known to poll for a lock, only its own loop is traced.
#pragma once

#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "monitor/mode.h"
#include "torchbpf/suspected_poll.h"

namespace torchbpf {

class TracePolicy {
 public:
  explicit TracePolicy(Nanos threshold);
  // `patience` is for how long a thread has to get nowhere before it is doubted.
  TracePolicy(Nanos threshold, Nanos patience) : threshold_(threshold), patience_(patience) {}

  // After each inspection, with its suspects. Returns whether traces() has changed. With `everything`, all is traced
  // until the next inspection.
  bool Update(Nanos now, const std::vector<SuspectedPoll>& polls, bool everything = false);

  const Traces& traces() const { return traces_; }
  // When an inspection could settle a doubt.
  Nanos next_inspection() const { return next_inspection_; }
  // When a suspect that is too new to doubt will be old enough, if it lasts.
  Nanos next_doubt() const { return next_doubt_; }
  // For how long syscalls have been traced, in all.
  Nanos total(Nanos now) const { return spent_ + (traces_.syscalls ? now - last_inspection_ : 0); }

 private:
  struct Doubt {
    SuspectedPoll first;  // Its `lock` is the first that the trace has shown.
    Nanos since = 0;
    int inspections_missed = 0;
  };
  // For how long an answer is trusted.
  struct Answer {
    Nanos until = 0;
    Nanos length = 0;
  };

  bool Answered(const SuspectedPoll& poll, Nanos now) const;
  bool Settle(Doubt& doubt, const SuspectedPoll* poll, Nanos now);
  void Trust(uint64_t key, Nanos now, Nanos longest);

  Nanos threshold_;
  Nanos patience_;
  Traces traces_;
  absl::flat_hash_map<int, Doubt> doubts_;         // By tid.
  absl::flat_hash_map<uint64_t, Answer> answers_;  // By a place, or by a thread and its place.
  int inspections_without_retries_ = 0;
  Nanos next_inspection_ = kNever;
  Nanos next_doubt_ = kNever;
  Nanos last_inspection_ = 0;
  Nanos spent_ = 0;
};

}  // namespace torchbpf

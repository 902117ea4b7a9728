// Decides when a full look is worth its cost. It only counts and compares, so it is tested without a kernel.
#pragma once

#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "base/time.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class Vigil {
 public:
  explicit Vigil(Nanos threshold) : threshold_(threshold) {}

  // A hang begins with some thread changing its pace: it falls asleep, starts to doze, or stops sleeping at all.
  void OnPulse(Nanos now, const std::vector<pulse_record>& pulses);

  // `cost` is the CPU time that the look took.
  void OnLook(const Look& look, Nanos cost);

  void LookBy(Nanos time) { next_look_ = std::min(next_look_, time); }
  Nanos next_look() const { return next_look_; }

 private:
  enum class Pace { kNew, kAsleep, kDozing, kLively, kUnbroken };
  struct Past {
    uint64_t sleeps = 0;
    uint64_t cpu_ns = 0;
    Pace pace = Pace::kNew;
    bool asleep = false;
    int seen_in = 0;
  };

  static Pace PaceOf(const pulse_record& pulse, const Past& past, Nanos elapsed);
  void OnChange(Nanos now, const pulse_record& pulse, Pace pace);

  Nanos threshold_;
  Nanos next_look_ = 0;
  Nanos last_look_ = 0;
  Nanos last_pulse_ = 0;
  LookCost cost_;
  int pulses_ = 0;
  absl::flat_hash_map<uint32_t, Past> threads_;
  // The changes that have been looked into, in two generations, so that old ones are forgotten.
  absl::flat_hash_set<uint64_t> familiar_;
  absl::flat_hash_set<uint64_t> fading_;
};

}  // namespace torchbpf

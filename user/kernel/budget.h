// Decides which probes may be on. It only counts and compares, so it is tested without a kernel.
#pragma once

#include <cstdint>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

class ProbeBudget {
 public:
  // `share` is the part of the job's CPU time that all probes together may take.
  ProbeBudget(double share, const std::vector<Nanos>& cost_per_hit);

  // `hits` and `job_cpu_ns` are running totals. `stalled` says, for each probe, that progress has stopped in some
  // part of the job that it could help to explain.
  void Update(Nanos now, const std::vector<uint64_t>& hits, Nanos job_cpu_ns, const std::vector<bool>& stalled);

  bool allows_any() const { return share_ > 0; }

  bool Allows(size_t probe) const { return probes_[probe].on; }
  double HitsPerSecond(size_t probe) const { return probes_[probe].rate; }

 private:
  struct Probe {
    Nanos cost_per_hit = 0;
    bool on = true;
    uint64_t hits = 0;
    double rate = 0;
    Nanos changed_ns = 0;
    Nanos rest_ns = 0;  // How long it stays off, however stalled the job looks.
  };

  static void TurnOff(Probe& probe, Nanos now);

  double share_;
  std::vector<Probe> probes_;
  Nanos window_start_ns_ = -1;
  Nanos window_cpu_ns_ = 0;
};

}  // namespace torchbpf

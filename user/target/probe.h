// An entry probe on functions of the job. Probes only add history: every verdict that can do without them must.
#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <memory>
#include <string>

#include "target/target.h"

namespace torchbpf {

struct Probe {
  const char* name;     // As reports show it. It also tags the probe's records.
  const char* program;  // The BPF program, which begins with probe_hit() of bpf/probes.h.
  // What a hit costs inside a real job, cache misses included, which is several times its cost in a tight loop.
  // docs/design.md says how it is chosen.
  Nanos cost_per_hit = 5000;
  size_t records_kept = 0;  // For each process, until a reader takes them.
};

// One function of one process. Probes are never planted host-wide, which would slow jobs that we do not watch.
struct ProbeSite {
  std::string probe;
  int pid = 0;
  int tid = 0;
  Nanos process_start_ns = 0;
  std::shared_ptr<ObjectFile> file;
  uint64_t address = 0;  // In that file.
  Address bias = 0;
  uint64_t cookie = 0;  // The program gets the lower 56 bits.

  auto operator<=>(const ProbeSite&) const = default;
};

// What a probe has sent from one process and no reader has taken yet.
struct ProbeInbox {
  std::deque<ProbeRecord> records;
  bool incomplete = false;  // Some have been missed, since the probe was first armed.
};

}  // namespace torchbpf

#include "daemon/discovery.h"

#include "process/procfs.h"

namespace torchbpf {
namespace {

// A JIT compiler changes its code all the time, so past this many checks they thin out.
constexpr int kPromptChecks = 16;
constexpr int kPulsesBetweenLateChecks = 30;

}  // namespace

std::vector<int> Discovery::Update(const std::vector<pulse_record>& pulses) {
  std::vector<int> found;
  absl::flat_hash_map<uint32_t, Seen> seen;
  seen.reserve(seen_.size());
  for (const pulse_record& pulse : pulses) {
    if ((pulse.flags & PULSE_WATCHED) != 0 || pulse.pid == 0) continue;
    Seen& process = seen[pulse.pid] =
        seen_.contains(pulse.pid) ? seen_[pulse.pid] : Seen{.next_check = started_ ? 2 : 1};
    if (++process.pulses < process.next_check || process.code == pulse.code) continue;
    process.code = pulse.code;
    if (++process.checks > kPromptChecks) process.next_check = process.pulses + kPulsesBetweenLateChecks;
    if (UsesTorchOrNccl(static_cast<int>(pulse.pid))) found.push_back(static_cast<int>(pulse.pid));
  }
  seen_ = std::move(seen);
  started_ = true;
  return found;
}

}  // namespace torchbpf

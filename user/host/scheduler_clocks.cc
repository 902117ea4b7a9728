#include "host/scheduler_clocks.h"

#include <sched.h>

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/time.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

constexpr Nanos kRestPerCpu = 20 * kMillisecond;
// On a crowded host we queue for each CPU.
constexpr Nanos kLongestRound = 200 * kMillisecond;

}  // namespace

// A line reads "se.exec_start   :   12860119.541847", in milliseconds.
std::optional<Nanos> SchedulerTime(absl::string_view text, absl::string_view label) {
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, label)) continue;
    const std::vector<absl::string_view> parts = absl::StrSplit(line, absl::ByAnyChar(" :."), absl::SkipEmpty());
    Nanos whole = 0;
    Nanos rest = 0;
    if (parts.size() != 2 || !absl::SimpleAtoi(parts[0], &whole) || !absl::SimpleAtoi(parts[1], &rest)) continue;
    return whole * kMillisecond + rest;
  }
  return std::nullopt;
}

void SchedulerClocks::Update() {
  const Nanos start = MonotonicNow();
  cpu_set_t allowed;
  if (start < next_update_ || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  for (int cpu = 0; cpu < CPU_SETSIZE && MonotonicNow() - start < kLongestRound; ++cpu) {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    if (!CPU_ISSET(cpu, &allowed) || sched_setaffinity(0, sizeof one, &one) != 0) continue;
    ThreadCpuTime();  // Brings our stamp up to date.
    const std::optional<Nanos> stamp =
        SchedulerTime(ReadFile("/proc/thread-self/sched", kMaxStatusSize).value_or(""), "se.exec_start");
    if (!stamp) break;
    by_cpu_[cpu] = *stamp;
  }
  sched_setaffinity(0, sizeof allowed, &allowed);
  next_update_ = MonotonicNow() + kRestPerCpu * CPU_COUNT(&allowed);
}

// A thread can be moved to another CPU as it falls asleep, so the stamp may be by any clock that has passed it.
Nanos SchedulerClocks::Since(Nanos stamp, int cpu) const {
  const auto own = by_cpu_.find(cpu);
  if (stamp == 0 || own == by_cpu_.end() || own->second < stamp) return 0;
  Nanos earliest = own->second;
  for (const auto& [other, clock] : by_cpu_) earliest = clock >= stamp ? std::min(earliest, clock) : earliest;
  return earliest - stamp;
}

}  // namespace torchbpf

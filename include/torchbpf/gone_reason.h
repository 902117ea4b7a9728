// How a thread, a process or a rank has gone.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class GoneReason {
  kExited,
  kExitedWithStatus,
  kKilled,
  kLeftByFork,
  kProbablyDied,
  kNotRunning,
  kRaised,  // The exception follows the words.
  kNeverStarted,
};

struct GoneReasonRow {
  GoneReason value{};
  const char* name = "";
  const char* words = "";   // They complete "pid 12 ...".
  bool one_thread = false;  // Just one thread is gone, even where only its process can be named.
};

inline constexpr auto kGoneReasons = std::to_array<GoneReasonRow>({
    {GoneReason::kExited, "exited", "has exited"},
    {GoneReason::kExitedWithStatus, "exited_with_status", "exited with status"},
    {GoneReason::kKilled, "killed", "was killed by"},
    {GoneReason::kLeftByFork, "left_by_fork", "was left behind by a fork", true},
    {GoneReason::kProbablyDied, "probably_died", "has probably died"},
    {GoneReason::kNotRunning, "not_running", "is not running"},
    {GoneReason::kRaised, "raised", "died of", true},
    {GoneReason::kNeverStarted, "never_started", "was never started"},
});
static_assert(IsInEnumOrder(kGoneReasons));
constexpr const auto& TableOf(GoneReason /*unused*/) { return kGoneReasons; }

struct Ending {
  OpenEnum<GoneReason> reason;  // Empty for one that has not gone.
  int number = 0;               // The status for kExitedWithStatus, and the signal for kKilled.

  bool empty() const { return reason.empty(); }
  auto operator<=>(const Ending&) const = default;
};

}  // namespace torchbpf

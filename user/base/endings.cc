#include "base/endings.h"

#include <sys/wait.h>

#include <cstring>

#include "absl/strings/str_cat.h"

namespace torchbpf {

Ending EndingOfStatus(int wait_status) {
  if (WIFSIGNALED(wait_status)) return {GoneReason::kKilled, WTERMSIG(wait_status)};
  return {GoneReason::kExitedWithStatus, WEXITSTATUS(wait_status)};
}

std::string DescribeEnding(const Ending& ending) {
  const char* words = ending.reason.row().words;
  if (ending.reason == GoneReason::kExitedWithStatus) return absl::StrCat(words, " ", ending.number);
  if (ending.reason != GoneReason::kKilled) return words;
  const char* name = sigabbrev_np(ending.number);
  return name != nullptr ? absl::StrCat(words, " SIG", name) : absl::StrCat(words, " signal ", ending.number);
}

Party GoneParty(int pid, int tid, const Ending& ending) {
  return {.kind = Party::Kind::kGone, .pid = pid, .tid = tid, .note = DescribeEnding(ending), .ending = ending};
}

}  // namespace torchbpf

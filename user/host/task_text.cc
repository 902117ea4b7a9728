#include "host/task_text.h"

#include <unistd.h>

#include <array>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/files.h"
#include "base/text.h"
#include "target/proc_text.h"

namespace torchbpf {

std::string TaskPath(int pid, int tid, absl::string_view entry) {
  return ProcPath(pid, absl::StrCat("task/", tid, "/", entry));
}

std::string ReadTaskFile(int pid, int tid, absl::string_view entry) {
  return ReadFile(TaskPath(pid, tid, entry), kMaxStatusSize).value_or("");
}

// The fields are numbered as in proc_pid_stat(5). A name may hold anything, brackets too.
std::optional<TaskStat> ParseStat(absl::string_view text) {
  constexpr uint64_t kExitingFlag = 0x4;
  constexpr uint64_t kForkedFlag = 0x40;
  const size_t open = text.find('(');
  const size_t close = text.rfind(')');
  if (close == absl::string_view::npos || open > close) return std::nullopt;
  const std::vector<absl::string_view> fields =
      absl::StrSplit(text.substr(close + 1), absl::ByAnyChar(" \n"), absl::SkipEmpty());
  if (fields.empty()) return std::nullopt;
  const auto field = [&](size_t number) {
    uint64_t value = 0;
    return number - 3 < fields.size() && absl::SimpleAtoi(fields[number - 3], &value) ? value : 0;
  };
  const uint64_t tick = kSecond / sysconf(_SC_CLK_TCK);
  return TaskStat{.name = std::string(text.substr(open + 1, close - open - 1)),
                  .state = fields[0][0],
                  .parent_pid = static_cast<int>(field(4)),
                  .exiting = (field(9) & kExitingFlag) != 0,
                  .forked = (field(9) & kForkedFlag) != 0,
                  .cpu_ns = static_cast<Nanos>((field(14) + field(15)) * tick),
                  .since_boot = static_cast<Nanos>(field(22) * tick),
                  .image = field(28) == 0 ? 0 : Fingerprint(field(26), field(27), field(28)),
                  .cpu = static_cast<int>(field(39)),
                  .exit_code = static_cast<int>(field(52))};
}

// "NUMBER ARGUMENTS... SP PC", or "-1 SP PC" outside a syscall, or "running".
std::optional<BlockedCall> ParseSyscall(absl::string_view text) {
  static constexpr std::array kArguments = {SYSCALL_ARGUMENT_REGISTERS};
  const std::vector<absl::string_view> fields = absl::StrSplit(text, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  BlockedCall call;
  if (fields.size() < 3 || !absl::SimpleAtoi(fields[0], &call.syscall)) return std::nullopt;
  bool valid = absl::SimpleHexAtoi(fields[fields.size() - 2], &call.registers.value[REG_SP]) &&
               absl::SimpleHexAtoi(fields.back(), &call.registers.value[REG_IP]);
  for (size_t i = 0; i < kArguments.size() && i + 3 < fields.size(); ++i) {
    valid = valid && absl::SimpleHexAtoi(fields[i + 1], &call.registers.value[kArguments.at(i)]);
  }
  return valid ? std::optional(call) : std::nullopt;
}

}  // namespace torchbpf

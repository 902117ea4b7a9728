#include "process/procfs.h"

#include <sys/sysmacros.h>

#include <algorithm>
#include <charconv>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "process/patient_reads.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxMapsSize = 64 << 20;
constexpr size_t kMaxStatusSize = 1 << 20;

// Takes a number and the one separator after it.
uint64_t TakeNumber(absl::string_view& text, int base) {
  uint64_t value = 0;
  const char* end = std::from_chars(text.data(), text.data() + text.size(), value, base).ptr;
  text.remove_prefix(std::min<size_t>(end - text.data() + 1, text.size()));
  return value;
}

}  // namespace

std::string ProcPath(int pid, absl::string_view entry) { return absl::StrCat("/proc/", pid, "/", entry); }

std::vector<Mapping> ParseMappings(absl::string_view text) {
  std::vector<Mapping> mappings;
  for (absl::string_view line : absl::StrSplit(text, '\n', absl::SkipEmpty())) {
    Mapping mapping;
    mapping.start = TakeNumber(line, 16);
    mapping.end = TakeNumber(line, 16);
    // The file is read in pieces while the process runs on, so a range can come twice.
    const bool in_order = mappings.empty() || mappings.back().end <= mapping.start;
    if (line.size() < 5 || mapping.end <= mapping.start || !in_order) continue;
    mapping.writable = line[1] == 'w';
    mapping.executable = line[2] == 'x';
    mapping.shared = line[3] == 's';
    line.remove_prefix(5);
    mapping.offset = TakeNumber(line, 16);
    const uint64_t major = TakeNumber(line, 16);
    mapping.device = makedev(major, TakeNumber(line, 16));
    mapping.inode = TakeNumber(line, 10);
    mapping.deleted = absl::EndsWith(line, " (deleted)");
    mapping.path = std::string(absl::StripSuffix(absl::StripLeadingAsciiWhitespace(line), " (deleted)"));
    mappings.push_back(std::move(mapping));
  }
  return mappings;
}

absl::StatusOr<std::vector<Mapping>> ReadMappings(int tid) {
  const absl::StatusOr<std::string> text = ReadMemoryFile(ProcPath(tid, "maps"), kMaxMapsSize);
  if (!text.ok()) return text.status();
  return ParseMappings(*text);
}

bool UsesTorchOrNccl(int pid) {
  return std::ranges::any_of(ReadMappings(pid).value_or(std::vector<Mapping>()), [](const Mapping& mapping) {
    return mapping.executable && StartsWithAny(Basename(mapping.path), {"libtorch_cpu", "libnccl"});
  });
}

std::vector<int64_t> NumbersOnLine(absl::string_view text, absl::string_view label) {
  std::vector<int64_t> numbers;
  for (absl::string_view line : absl::StrSplit(text, '\n')) {
    if (!absl::ConsumePrefix(&line, label)) continue;
    for (const absl::string_view word : absl::StrSplit(line, absl::ByAnyChar(" \t"), absl::SkipEmpty())) {
      if (int64_t number = 0; absl::SimpleAtoi(word, &number)) numbers.push_back(number);
    }
    break;
  }
  return numbers;
}

std::optional<TaskStatus> ReadStatus(int tid) {
  const absl::StatusOr<std::string> text = ReadFile(ProcPath(tid, "status"), kMaxStatusSize);
  if (!text.ok()) return std::nullopt;
  const auto last = [&](absl::string_view label) {
    const std::vector<int64_t> numbers = NumbersOnLine(*text, label);
    return numbers.empty() ? -1 : numbers.back();
  };
  if (last("Uid:") < 0 || last("Gid:") < 0) return std::nullopt;
  const std::vector<int64_t> groups = NumbersOnLine(*text, "Groups:");
  return TaskStatus{.pid = static_cast<int>(last("Tgid:")),
                    .parent_pid = static_cast<int>(last("PPid:")),
                    .tracer_pid = static_cast<int>(last("TracerPid:")),
                    .uid = static_cast<uid_t>(last("Uid:")),
                    .gid = static_cast<gid_t>(last("Gid:")),
                    .zombie = absl::StrContains(*text, "\nState:\tZ") && last("Threads:") <= 1,
                    .kernel_thread = last("Kthread:") == 1,
                    .groups = {groups.begin(), groups.end()}};
}

}  // namespace torchbpf

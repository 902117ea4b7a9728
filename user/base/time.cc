#include "base/time.h"

#include <ctime>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/time/time.h"
#include "base/files.h"

namespace torchbpf {
namespace {

Nanos Read(clockid_t clock) {
  timespec now{};
  clock_gettime(clock, &now);
  return now.tv_sec * kSecond + now.tv_nsec;
}

// BPF reads the kernel's own clock, whatever our time namespace adds to it.
Nanos NamespaceOffset() {
  const std::string table = ReadFile("/proc/self/timens_offsets", 256).value_or("");
  const std::vector<absl::string_view> words = absl::StrSplit(table, absl::ByAnyChar(" \n"), absl::SkipEmpty());
  Nanos seconds = 0;
  Nanos rest = 0;
  const bool known = words.size() > 2 && absl::SimpleAtoi(words[1], &seconds) && absl::SimpleAtoi(words[2], &rest);
  return known ? seconds * kSecond + rest : 0;
}

}  // namespace

Nanos MonotonicNow() {
  static const Nanos kOffset = NamespaceOffset();
  return Read(CLOCK_MONOTONIC) - kOffset;
}

Nanos ThreadCpuTime() { return Read(CLOCK_THREAD_CPUTIME_ID); }

void SleepFor(Nanos duration) {
  if (duration <= 0) return;
  const timespec time{duration / kSecond, duration % kSecond};
  nanosleep(&time, nullptr);
}

absl::StatusOr<Nanos> ParseDuration(absl::string_view text) {
  const std::string compact = absl::StrReplaceAll(text, {{" ", ""}, {"min", "m"}, {"sec", "s"}});
  const bool bare_number = compact.find_first_not_of("0123456789.") == std::string::npos;
  absl::Duration duration;
  if (!absl::ParseDuration(bare_number ? compact + "s" : compact, &duration) || duration < absl::Milliseconds(1) ||
      duration > absl::Hours(24 * 365)) {
    return absl::InvalidArgumentError(
        absl::StrCat("'", text, "' is not a duration between 1ms and a year. Write it like 500ms, 10s or 1m30s."));
  }
  return absl::ToInt64Nanoseconds(duration);
}

std::string FormatDuration(Nanos duration) {
  const int64_t seconds = duration / kSecond;
  if (seconds >= 3600) return absl::StrFormat("%dh %dm", seconds / 3600, seconds / 60 % 60);
  if (seconds >= 60) return absl::StrFormat("%dm %ds", seconds / 60, seconds % 60);
  if (seconds >= 10) return absl::StrCat(seconds, "s");
  if (seconds == 0) return absl::StrCat(duration / kMillisecond, "ms");
  const int64_t tenths = duration % kSecond / (100 * kMillisecond);
  return tenths == 0 ? absl::StrCat(seconds, "s") : absl::StrCat(seconds, ".", tenths, "s");
}

}  // namespace torchbpf

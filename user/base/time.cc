#include "base/time.h"

#include <ctime>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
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

}  // namespace torchbpf

// The part of base/time.h that reads no clock, so that the readers may use it.
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "base/text.h"
#include "base/time.h"

namespace torchbpf {

std::string FormatInterval(Nanos interval) {
  const auto time = static_cast<double>(interval);
  return interval < kSecond ? Rounded(time / kMillisecond) + " ms" : Rounded(time / kSecond) + " s";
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

#include "process/source_files.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/secrets.h"
#include "process/target_files.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFileSize = 4 << 20;
constexpr size_t kMaxLineSize = 200;
constexpr size_t kMaxCachedLines = 4096;

}  // namespace

const std::string& SourceFiles::Line(int tid, const std::string& path, int line) {
  if (lines_.size() > kMaxCachedLines) lines_.clear();
  const auto [slot, is_new] = lines_.try_emplace({path, line});
  if (!is_new) return slot->second;
  const std::string text = ReadAsProcess(tid, path, kMaxFileSize);
  for (const absl::string_view candidate : absl::StrSplit(text, '\n')) {
    if (--line != 0) continue;
    slot->second = MaskSecrets(absl::StripAsciiWhitespace(candidate).substr(0, kMaxLineSize));
    break;
  }
  return slot->second;
}

}  // namespace torchbpf

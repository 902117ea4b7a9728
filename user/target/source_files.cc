#include "target/source_files.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/secrets.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFileSize = 4 << 20;
constexpr size_t kMaxLineSize = 200;
constexpr size_t kMaxCachedLines = 4096;

std::vector<std::string> TestsBeforeLine(absl::string_view text, int line) {
  constexpr size_t kMaxTests = 16;
  const std::vector<absl::string_view> lines = absl::StrSplit(text, '\n');
  if (line < 1 || line > std::ssize(lines)) return {};
  std::vector<std::string> tests;
  size_t depth = lines[line - 1].find_first_not_of(" \t");
  bool in_else = false;
  for (int at = line - 2; at >= 0 && tests.size() < kMaxTests; --at) {
    const size_t indent = lines[at].find_first_not_of(" \t");
    const absl::string_view code = absl::StripAsciiWhitespace(lines[at]);
    if (code.empty() || code[0] == '#' || code[0] == ')' || indent > depth) continue;
    const bool encloses = indent < depth;
    if (encloses && StartsWithAny(code, {"def ", "async def "})) break;
    const bool leaves = StartsWithAny(absl::StripAsciiWhitespace(lines[at + 1]), {"return", "continue"});
    if (StartsWithAny(code, {"if ", "elif "}) && (encloses || in_else || leaves)) {
      tests.push_back(TidyLine(code) + (in_else && !encloses ? " ... else:" : ""));
    }
    in_else = (encloses || in_else) && StartsWithAny(code, {"else:", "elif "});
    depth = indent;
  }
  return tests;
}

}  // namespace

std::string TidyLine(absl::string_view line) {
  return MaskSecrets(absl::StripAsciiWhitespace(line).substr(0, kMaxLineSize));
}

const std::string& SourceFiles::Line(Target& target, int tid, const std::string& path, int line) {
  if (lines_.size() > kMaxCachedLines) lines_.clear();
  const auto [slot, is_new] = lines_.try_emplace({path, line});
  if (!is_new) return slot->second;
  const std::string text = target.ReadJobFile(tid, path, kMaxFileSize);
  for (const absl::string_view candidate : absl::StrSplit(text, '\n')) {
    if (--line != 0) continue;
    slot->second = TidyLine(candidate);
    break;
  }
  return slot->second;
}

const std::vector<std::string>& SourceFiles::TestsBefore(Target& target, int tid, const std::string& path, int line) {
  if (tests_.size() > kMaxCachedLines) tests_.clear();
  const auto [slot, is_new] = tests_.try_emplace({path, line});
  if (is_new) slot->second = TestsBeforeLine(target.ReadJobFile(tid, path, kMaxFileSize), line);
  return slot->second;
}

}  // namespace torchbpf

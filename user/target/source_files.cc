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
constexpr Nanos kStartIsKnownWithin = 20 * kMillisecond;  // /proc gives it in hundredths of a second.

// When a module was imported is not recorded, but it was after the process had started. Compiled code is as old as its
// binary. This is asked after the file was read, so that an edit in between is not missed.
bool HasChanged(const ProcessView& process, const Frame& frame) {
  const FileStamp source = process.target->StampOfJobFile(process.live_tid(), frame.file);
  if (frame.python) return source.changed > process.program_started + kStartIsKnownWithin;
  const Nanos built = process.target->StampOfJobFile(process.live_tid(), frame.module).modified;
  return built != 0 && source.modified > built;
}

// Code can be older than its process, as when it was pickled, and a path can come to mean another file. A function then
// mostly begins on another line. One that the file does not define at all was generated.
bool HasMoved(const std::vector<absl::string_view>& lines, const ScriptFrame& script) {
  const std::string definition = absl::StrCat("def ", script.frame.function, "(");
  const auto defines = [&](absl::string_view line) { return absl::StrContains(line, definition); };
  if (script.first_line < 1 || std::ranges::none_of(lines, defines)) return false;
  if (script.first_line > std::ssize(lines)) return true;
  const absl::string_view first = lines[script.first_line - 1];
  return !defines(first) && !absl::StartsWith(absl::StripLeadingAsciiWhitespace(first), "@");
}

}  // namespace

std::string TidyLine(absl::string_view line) {
  return MaskSecretsInCode(absl::StripAsciiWhitespace(line)).substr(0, kMaxLineSize);
}

void SourceFiles::Quote(const ProcessView& process, const ScriptFrame* script, Frame& frame, Text* last) {
  if (lines_.size() > kMaxCachedLines) lines_.clear();
  const auto [slot, is_new] = lines_.try_emplace({frame.file, frame.line, script != nullptr ? script->code : 0}, "");
  Text own;
  Text& read = last != nullptr ? *last : own;
  if (is_new && read.file != frame.file) {
    read = {frame.file, process.target->ReadJobFile(process.live_tid(), frame.file, kMaxFileSize)};
  }
  if (is_new && !read.text.empty()) {
    const std::vector<absl::string_view> lines = absl::StrSplit(read.text, '\n');
    if (HasChanged(process, frame) || (script != nullptr && HasMoved(lines, *script))) {
      slot->second.reset();
    } else if (frame.line > 0 && frame.line <= std::ssize(lines)) {
      slot->second = TidyLine(lines[frame.line - 1]);
    }
  }
  frame.source = slot->second.value_or("");
  frame.source_changed = !slot->second;
}

}  // namespace torchbpf

#include <rapidjson/memorystream.h>
#include <rapidjson/reader.h>

#include "absl/strings/str_cat.h"
#include "snapshot/fields.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr int kMaxFalseStarts = 16;

// Whether JSON that starts at the front of `text` is still open at its end.
bool StaysOpen(absl::string_view text) {
  rapidjson::MemoryStream stream(text.data(), text.size());
  rapidjson::BaseReaderHandler<> ignore;
  const rapidjson::ParseResult result = rapidjson::Reader().Parse<rapidjson::kParseIterativeFlag>(stream, ignore);
  return result.IsError() && result.Offset() == text.size();
}

}  // namespace

absl::string_view FindSnapshot(absl::string_view output) {
  const std::string format = absl::StrCat("\"", kSnapshotFormat, "\"");
  const size_t named = output.find(format);
  if (named == absl::string_view::npos) return {};
  const size_t line_end = output.find('\n', named);
  if (line_end != absl::string_view::npos) output = output.substr(0, line_end + 1);
  // What came before may have braces, and need not have ended its line.
  size_t start = output.find('{', output.rfind('\n', named) + 1);
  for (int attempt = 0; attempt <= kMaxFalseStarts && start < named; ++attempt) {
    if (StaysOpen(output.substr(start, named + format.size() - start))) return output.substr(start);
    start = output.find('{', start + 1);
  }
  return {};
}

}  // namespace torchbpf

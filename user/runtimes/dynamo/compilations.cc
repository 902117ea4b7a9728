#include "runtimes/dynamo/compilations.h"

#include <algorithm>
#include <span>
#include <utility>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/secrets.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRecords = 4096;
constexpr size_t kRecordsRead = 16;
constexpr size_t kMaxFunctions = 4096;
constexpr size_t kMaxGuardSize = 300;

// As in "0/11: tensor 'x' size mismatch at index 1. expected 59, actual 60  # x = f(x)  # train.py:8 in step".
std::string GuardIn(absl::string_view reason) {
  reason = reason.substr(0, std::min(reason.find('\n'), reason.find("  #")));
  const size_t colon = reason.find(": ");
  if (colon != absl::string_view::npos && absl::ascii_isdigit(reason[0])) reason.remove_prefix(colon + 2);
  return MaskSecretsInCode(absl::StripAsciiWhitespace(reason)).substr(0, kMaxGuardSize);
}

}  // namespace

void CompilationLog::Read(python::Interpreter* python) {
  const bool recording = std::exchange(recording_, true);
  if (python == nullptr) return;
  python::Objects& objects = python->objects();
  const std::vector<Address> records =
      objects.Elements(python->ModuleGlobal("torch._dynamo.utils", "_compilation_metrics"), kMaxRecords);
  for (const Address record : std::span(records).last(std::min(records.size(), kRecordsRead))) {
    const python::Items fields = objects.Attributes(record);
    const auto text = [&](absl::string_view name) { return objects.String(objects.ValueOf(fields, name)); };
    // "3/11" is the twelfth of function 3. The record of its backward pass has the same, and no name.
    const std::pair<std::string, std::string> id = absl::StrSplit(text("compile_id"), '/');
    int earlier = 0;
    if (!absl::SimpleAtoi(id.second, &earlier) || earlier < 0) continue;
    if (functions_.size() >= kMaxFunctions && !functions_.contains(id.first)) continue;
    Function& known = functions_[id.first];
    const std::string name = text("co_name");
    known.has_backward = known.has_backward || name.empty();
    if (name.empty() || earlier < known.latest.count) continue;
    const Frame function{
        .function = name,
        .file = MaskSecretsInCodePath(text("co_filename")),
        .line = static_cast<int>(objects.Signed(objects.ValueOf(fields, "co_firstlineno"), 1).value_or(0)),
        .python = true};
    const int64_t count = int64_t{earlier} + 1;
    // Those before the first record that is read may be from before the recording.
    const int64_t added = known.latest.function ? count - known.latest.count : 1;
    known.latest = {.function = std::make_shared<const std::vector<Frame>>(1, function),
                    .count = count,
                    .while_recording = recording ? known.latest.while_recording + added : 0,
                    .guard = GuardIn(text("recompile_reason"))};
  }
}

std::optional<Recompilation> CompilationLog::MostRecompiled() const {
  std::optional<Recompilation> most;
  for (const auto& [id, function] : functions_) {
    if (function.latest.while_recording > (most ? most->while_recording : 0)) most = function.latest;
  }
  return most;
}

int64_t CompilationLog::TracedBackwardPasses() const {
  int64_t passes = 0;
  for (const auto& [id, function] : functions_) passes += function.has_backward ? function.latest.while_recording : 0;
  return passes;
}

}  // namespace torchbpf

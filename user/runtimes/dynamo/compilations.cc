#include "runtimes/dynamo/compilations.h"

#include <algorithm>
#include <span>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/secrets.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRecords = 4096;
constexpr size_t kRecordsRead = 16;
constexpr size_t kMaxGuardSize = 300;

// As in "0/11: tensor 'x' size mismatch at index 1. expected 59, actual 60  # x = f(x)  # train.py:8 in step".
std::string GuardIn(absl::string_view reason) {
  reason = reason.substr(0, std::min(reason.find('\n'), reason.find("  #")));
  const size_t colon = reason.find(": ");
  if (colon != absl::string_view::npos && absl::ascii_isdigit(reason[0])) reason.remove_prefix(colon + 2);
  return MaskSecretsInCode(absl::StripAsciiWhitespace(reason)).substr(0, kMaxGuardSize);
}

}  // namespace

Compilations CompilationsOf(python::Interpreter* python) {
  if (python == nullptr) return {};
  python::Objects& objects = python->objects();
  const std::vector<Address> records =
      objects.Elements(python->ModuleGlobal("torch._dynamo.utils", "_compilation_metrics"), kMaxRecords);
  Compilations compilations;
  for (const Address record : std::span(records).last(std::min(records.size(), kRecordsRead))) {
    const python::Items fields = objects.Attributes(record);
    const auto text = [&](absl::string_view name) { return objects.String(objects.ValueOf(fields, name)); };
    // "3/11" is the twelfth of function 3. The record of its backward pass has the same, and no name.
    const std::pair<std::string, std::string> id = absl::StrSplit(text("compile_id"), '/');
    int earlier = 0;
    if (!absl::SimpleAtoi(id.second, &earlier) || earlier < 0 || text("co_name").empty()) continue;
    const Frame function{
        .function = text("co_name"),
        .file = MaskSecretsInCodePath(text("co_filename")),
        .line = static_cast<int>(objects.Signed(objects.ValueOf(fields, "co_firstlineno"), 1).value_or(0)),
        .python = true};
    compilations[id.first] = {.function = std::make_shared<const std::vector<Frame>>(1, function),
                              .count = int64_t{earlier} + 1,
                              .guard = GuardIn(text("recompile_reason"))};
  }
  return compilations;
}

std::optional<Recompilation> MostRecompiled(const Compilations& before, const Compilations& now) {
  std::optional<Recompilation> most;
  for (auto [id, compilation] : now) {
    compilation.while_recording = compilation.count - (before.contains(id) ? before.at(id).count : 0);
    if (compilation.while_recording > (most ? most->while_recording : 0)) most = compilation;
  }
  return most;
}

}  // namespace torchbpf

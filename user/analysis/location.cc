#include "analysis/location.h"

#include <algorithm>

#include "base/paths.h"
#include "base/text.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

constexpr ptrdiff_t kLeastFrameworkFrames = 3;

std::string FileInWords(const Frame& frame) {
  const absl::string_view folder = Dirname(frame.package);
  return std::string(folder.empty() || !absl::StartsWith(frame.file, frame.package)
                         ? Basename(frame.file)
                         : absl::string_view(frame.file).substr(folder.size() + 1));
}

}  // namespace

bool IsWrapper(const Frame& frame) {
  return ContainsAny(frame.function, {"wrap", "decorate", "inner", "<"}) || frame.function == "__call__" ||
         HasRole{FrameRole::kWrapper}(frame);
}

std::string LineInWords(const Frame& frame) { return absl::StrCat(FileInWords(frame), ":", frame.line); }

std::string PlaceInWords(const Frame& frame) {
  return LineInWords(frame) + (frame.source.empty() ? "" : " `" + frame.source + "`");
}

std::string FunctionInWords(const Frame& frame) {
  return frame.function == "<module>" ? FileInWords(frame) : absl::StrCat(frame.function, "() of ", FileInWords(frame));
}

std::optional<Frame> LocationOf(const Stack& stack) {
  if (!stack) return std::nullopt;
  const auto own_end = std::ranges::find_if(*stack, StartsProcess);
  // A frame of the user's that has no line is less use than the one that called it and has.
  for (bool (*test)(const Frame&) : std::initializer_list<bool (*)(const Frame&)>{
           [](const Frame& frame) { return frame.user && frame.line > 0; },
           [](const Frame& frame) { return frame.user && !frame.function.empty(); },
           [](const Frame& frame) {
             return frame.python && !IsStandardLibrary(frame.file) && frame.file != "<string>";
           },
           [](const Frame& frame) { return !frame.function.empty(); }}) {
    if (const auto found = std::find_if(stack->begin(), own_end, test); found != own_end) return *found;
  }
  return std::nullopt;
}

std::optional<Frame> FrameworkFrameOf(const Stack& stack, bool has_wait) {
  if (!stack) return std::nullopt;
  const auto own = std::ranges::find_if(*stack, &Frame::user);
  const auto is_installed = [](const Frame& frame) { return !frame.package.empty(); };
  if (own == stack->end() || std::count_if(stack->begin(), own, is_installed) < kLeastFrameworkFrames) {
    return std::nullopt;
  }
  // The package that the user has called, and not those that it calls in turn.
  const Frame& called = *std::find_if(std::make_reverse_iterator(own), stack->rend(), is_installed);
  if (has_wait && HasRole{FrameRole::kTensorLibrary}(called)) return std::nullopt;
  const auto found = std::find_if(
      stack->begin(), own, [&](const Frame& frame) { return frame.package == called.package && !IsWrapper(frame); });
  return found != own ? std::optional(*found) : std::nullopt;
}

}  // namespace torchbpf

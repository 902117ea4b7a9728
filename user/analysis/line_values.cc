#include "analysis/line_values.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "analysis/describe.h"
#include "analysis/location.h"
#include "analysis/value_differences.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFramesExplained = 2;
constexpr size_t kMaxValuesOfALine = 4;

// By frame, innermost first.
template <typename Filter>
std::vector<std::pair<const Frame*, std::vector<const Value*>>> ValuesByFrame(const Thread& thread, Filter wanted) {
  if (!thread.stack || thread.values.empty()) return {};
  std::vector<const Frame*> frames;
  for (auto frame = thread.stack->rbegin(); frame != thread.stack->rend(); ++frame) {
    if (frame->python) frames.push_back(&*frame);
  }
  std::map<int, std::vector<const Value*>, std::greater<>> by_number;
  for (const Interned<Value>& value : thread.values) {
    if (value->frame < std::ssize(frames) && wanted(*frames[value->frame], *value)) {
      by_number[value->frame].push_back(value.get());
    }
  }
  std::vector<std::pair<const Frame*, std::vector<const Value*>>> values;
  values.reserve(by_number.size());
  for (auto& [number, own] : by_number) values.emplace_back(frames[number], std::move(own));
  return values;
}

// A function's own numbers say which item it is at. A script's top level has all its settings among them.
bool Tells(const Frame& frame, const Value& value, const Frame* innermost, const Rules& rules) {
  if (frame.user && value.aspect == Aspect::kPlace) return true;
  if ((&frame != innermost && frame.function != "__getitem__") || NamesARank(rules, value.path) ||
      StartsWithAny(value.path, {"sys.", "os."})) {
    return false;
  }
  if (value.aspect == Aspect::kPlace) return true;
  if (value.aspect == Aspect::kIsFinite) return value.text == "False";
  const bool constant = std::ranges::none_of(value.path, absl::ascii_islower);
  if (constant || !value.aspect.IsOneOf({Aspect::kValue, Aspect::kLength, Aspect::kShape})) return false;
  const bool own_number = value.aspect == Aspect::kValue && value.path.find_first_of(".[") == std::string::npos &&
                          absl::ascii_isdigit(value.text.empty() ? ' ' : value.text.back());
  return value.use == Use::kOnLine || (own_number && (frame.function != "<module>" || value.use == Use::kNearby));
}

}  // namespace

std::vector<Reason> ValuesOnLinesOf(const Thread& thread, const Rules& rules) {
  if (!thread.stack) return {};
  const auto own = std::ranges::find_if(*thread.stack, [](const Frame& frame) { return frame.python && frame.user; });
  const auto tells = [&](const Frame& frame, const Value& value) {
    return Tells(frame, value, own != thread.stack->end() ? &*own : nullptr, rules);
  };
  std::vector<Reason> reasons;
  std::vector<const Value*> said;
  for (auto& [frame, values] : ValuesByFrame(thread, tells)) {
    std::ranges::stable_sort(values, std::greater(), [](const Value* value) {
      return std::tuple(value->aspect == Aspect::kPlace, value->aspect == Aspect::kValue, value->use);
    });
    std::vector<std::string> parts;
    for (const Value* value : values) {
      // A caller has the arguments that it passed, and a file's name says more than its length.
      const auto repeats = [&](const Value* other) {
        return other->path == value->path && (other->text == value->text || other->aspect == Aspect::kPlace);
      };
      if (parts.size() == kMaxValuesOfALine || std::ranges::any_of(said, repeats)) continue;
      said.push_back(value);
      const bool is_url = value->aspect == Aspect::kPlace && absl::StrContains(value->text, "://");
      parts.push_back(absl::StrCat("`", value->Name(), is_url ? "` leads to " : "` is ", value->text));
    }
    if (!parts.empty()) {
      reasons.push_back({absl::StrCat("At ", LineInWords(*frame), ", ", InWords(parts, "and")), "line", *frame});
    }
    if (reasons.size() == kMaxFramesExplained) break;
  }
  return reasons;
}

std::vector<FrameLocals> LocalsOf(const Thread& thread) {
  std::vector<FrameLocals> locals;
  for (const auto& [frame, values] : ValuesByFrame(
           thread, [](const Frame& /*frame*/, const Value& value) { return value.aspect == Aspect::kLocal; })) {
    FrameLocals& own = locals.emplace_back(FrameLocals{*frame});
    for (const Value* value : values) own.variables.push_back({value->path, value->text});
  }
  return locals;
}

}  // namespace torchbpf

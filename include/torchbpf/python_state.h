// What the Python frames of a thread that stands still hold, and how it has come to them. The analysis compares these
// across ranks. In all of them, `frame` counts the thread's Python frames from the outermost, which is 0.
#pragma once

#include <array>
#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchbpf/chunked_list.h"
#include "torchbpf/open_enum.h"
#include "torchbpf/shared_string.h"

namespace torchbpf {

// One copy of something that most ranks have alike. Never null.
template <typename T>
using Interned = std::shared_ptr<const T>;

enum class BranchKind { kTest, kLoop, kHandler };

// A test that has sent a thread towards where it is, a loop or a handler that it is in.
struct Branch {
  SharedString file;
  SharedString function;
  int line = 0;
  int next_line = 0;    // Where it sent the thread. 0 if there is more than one way from it to here.
  SharedString source;  // The text of `line`, if that could be read.
  int frame = 0;
  BranchKind kind = BranchKind::kTest;
  std::vector<std::string> uses;  // The paths that the line's code names.
  std::optional<int64_t> taken;   // For a `for` loop: how many items its iterator has given, and how many it has left.
  std::optional<int64_t> left;
};

// One way out of a test. From Python 3.11 an instruction changes when it is run, which shows whether any thread has
// gone that way. An arm whose instructions would not show it has no record.
struct Arm {
  int line = 0;         // Its first. For a handler, the `except` itself.
  bool leaves = false;  // It ends the call or the loop's round early.
  bool ran = false;     // If not, its function shows signs of having run, and it does not.

  auto operator<=>(const Arm&) const = default;
};

// A test, a loop or a handler, anywhere in the user's code that a thread is in or may have been through.
struct Decision {
  std::string file;
  std::string function;
  int line = 0;
  BranchKind kind = BranchKind::kTest;
  std::vector<Arm> arms;
  std::vector<int> collectives;   // The lines that it decides on, and that may lead to a collective.
  bool each_way_has_one = false;  // As where senders and receivers make different calls.
  std::string source;             // These two are empty unless it has `collectives`, or an arm that `ran`.
  std::vector<std::string> uses;

  auto operator<=>(const Decision&) const = default;
};

// What a Value tells of the object at its path.
enum class Aspect { kValue, kLength, kShape, kIsNone, kIsFinite, kPlace, kLocal };

struct AspectRow {
  Aspect value{};
  const char* name = "";
  const char* before = "";  // These two go around the path.
  const char* after = "";
};

inline constexpr auto kAspects = std::to_array<AspectRow>({
    {Aspect::kValue, "value"},  // An integer, a boolean or a member of an enum.
    {Aspect::kLength, "length", "len(", ")"},
    {Aspect::kShape, "shape", "", ".shape"},
    {Aspect::kIsNone, "is_none", "(", " is None)"},
    {Aspect::kIsFinite, "is_finite", "isfinite(", ")"},
    {Aspect::kPlace, "place"},  // A file's path, or a URL's host. Only on a line that the thread is on.
    {Aspect::kLocal, "local"},  // Any variable of the user's, as Python would print it. Only with --locals.
});
static_assert(IsInEnumOrder(kAspects));
constexpr const auto& TableOf(Aspect /*unused*/) { return kAspects; }

// How near to the frame's instruction its code names a path, or an object that the path goes through.
enum class Use { kNone, kInFunction, kNearby, kOnLine };

struct Value {
  int frame = 0;
  std::string path;  // As the frame's code would spell it: "step", "self.loader", "batch['labels']".
  OpenEnum<Aspect> aspect;
  std::string text;
  Use use = Use::kNone;

  std::string Name() const { return aspect.row().before + path + aspect.row().after; }
  auto operator<=>(const Value&) const = default;
};

// A thread has hundreds, and most are the same on all ranks.
using Values = ChunkedList<Interned<Value>>;

}  // namespace torchbpf

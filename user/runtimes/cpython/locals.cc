#include "runtimes/cpython/locals.h"

#include "absl/strings/str_join.h"
#include "base/secret_shapes.h"
#include "base/secrets.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxLocals = 64;
constexpr size_t kElementsShown = 5;
constexpr size_t kLongestString = 80;
constexpr int kNestingShown = 2;

class Printer {
 public:
  explicit Printer(ObjectReader& object_reader) : object_reader_(object_reader), objects_(object_reader.objects()) {}

  std::string Named(absl::string_view name, Address object, int nesting) {
    const NameKind kind = KindOfName(name);
    const bool secret =
        kind == NameKind::kSecret || (kind == NameKind::kKey && object_reader_.KindOf(object) != ObjectKind::kInteger);
    return secret ? "***" : Print(object, nesting);
  }

 private:
  std::string Quoted(Address object) {
    std::string text = MaskSecrets(object_reader_.Text(object));
    if (text.size() <= kLongestString) return absl::StrCat("'", text, "'");
    size_t end = kLongestString;
    while (end > 0 && (text[end] & 0xc0) == 0x80) --end;
    return absl::StrCat("'", text.substr(0, end), "...'");
  }

  static std::string Listed(std::vector<std::string> parts, int64_t length, absl::string_view brackets) {
    if (length > std::ssize(parts)) parts.push_back(absl::StrCat("... ", length, " in all"));
    return absl::StrCat(brackets.substr(0, 1), absl::StrJoin(parts, ", "), brackets.substr(1));
  }

  std::string Container(Address object, int64_t length, int nesting) {
    std::vector<std::string> parts;
    if (object_reader_.KindOf(object) == ObjectKind::kDict) {
      for (const auto& [key, value] : objects_.DictItems(object)) {
        if (parts.size() == kElementsShown) break;
        parts.push_back(absl::StrCat(Print(key, 0), ": ", Named(objects_.String(key), value, nesting - 1)));
      }
      return Listed(parts, length, "{}");
    }
    // In a list of arguments or a pair, a secret follows its name.
    absl::string_view before;
    for (const Address element : objects_.Elements(object, kElementsShown)) {
      parts.push_back(Named(std::exchange(before, objects_.String(element)), element, nesting - 1));
    }
    return Listed(parts, length, objects_.IsInstance(object, "tuple") ? "()" : "[]");
  }

  std::string Print(Address object, int nesting) {
    const ObjectKind kind = object_reader_.KindOf(object);
    const std::string& type = objects_.TypeName(object);
    if (kind == ObjectKind::kNone) return "None";
    if (std::string text = object_reader_.Scalar(object); !text.empty()) return text;
    if (const std::optional<double> number = object_reader_.Float(object)) {
      const std::string text = absl::StrCat(*number);
      return text.find_first_not_of("-0123456789") == std::string::npos ? text + ".0" : text;
    }
    if (type == "str") return Quoted(object);
    if (kind == ObjectKind::kPath && !object_reader_.Text(object).empty()) {
      return absl::StrCat(type, "(", Quoted(object), ")");
    }
    if (const auto shape = object_reader_.Shape(object)) {
      return absl::StrCat("<", type, " of shape ", FormatShape(*shape), ">");
    }
    const std::optional<int64_t> length = object_reader_.Length(object);
    if (length && nesting > 0 && (kind == ObjectKind::kSequence || kind == ObjectKind::kDict)) {
      return Container(object, *length, nesting);
    }
    return absl::StrCat("<", type.empty() ? "?" : type, length ? absl::StrCat(" of length ", *length) : "", ">");
  }

  ObjectReader& object_reader_;
  Objects& objects_;
};

}  // namespace

std::vector<Value> LocalsOf(ObjectReader& object_reader, Frames& frames, const PyFrame& frame, int number) {
  Objects& objects = object_reader.objects();
  const bool top_level = frame.function == "<module>";
  Items variables =
      top_level ? objects.DictItems(objects.memory().Follow(frame.address, objects.layout().frame_globals)) : Items();
  for (size_t slot = 0; const Address name : frames.SlotNames(frame.code)) {
    variables.emplace_back(name, frames.Variable(frame, slot++));
  }
  Printer printer(object_reader);
  std::vector<Value> locals;
  for (const auto& [key, object] : variables) {
    const std::string& name = objects.String(key);
    const ObjectKind kind = object_reader.KindOf(object);
    if (name.empty() || StartsWithAny(name, {"__", "."}) || kind == ObjectKind::kUnreadable ||
        (top_level && kind == ObjectKind::kCode)) {
      continue;
    }
    locals.push_back({number, name, Aspect::kLocal, printer.Named(name, object, kNestingShown)});
    if (locals.size() == kMaxLocals) break;
  }
  return locals;
}

}  // namespace torchbpf::python

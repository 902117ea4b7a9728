#include "runtimes/cpython/values.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "base/secret_shapes.h"
#include "base/secrets.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxObjects = 3000;
constexpr size_t kMaxValues = 1200;
constexpr size_t kMaxRootsOfAFrame = 160;
constexpr size_t kMaxPathsFollowed = 1024;
constexpr size_t kMaxAttributesFollowed = 6;
constexpr size_t kMaxParts = 200;
constexpr int64_t kShortList = 4;
constexpr int64_t kShortDict = 32;
constexpr size_t kMaxUses = 8;
constexpr size_t kLongestName = 64;
constexpr size_t kLongestPlace = 200;
constexpr size_t kLongestExtension = 8;
constexpr int kDigitsOfNoSecret = 3;
constexpr int kNearbyLines = 5;

// Also refuses the compiler's own variables, such as ".0".
bool IsPlainName(absl::string_view name) {
  const auto in_name = [](char letter) { return absl::ascii_isalnum(letter) || letter == '_' || (letter & 0x80) != 0; };
  return !name.empty() && name.size() <= kLongestName && !absl::StartsWith(name, "__") &&
         std::ranges::all_of(name, in_name);
}

// The names of one code object.
class CodeNames {
 public:
  CodeNames(Frames& frames, Objects& objects, Address code)
      : objects_(objects),
        slots_(frames.SlotNames(code)),
        names_(objects.Elements(objects.memory().Follow(code, objects.layout().code_names))),
        first_cell_(static_cast<int>(frames.VariableNames({.code = code}).size())) {}

  const std::vector<Address>& slots() const { return slots_; }
  const std::vector<Address>& names() const { return names_; }
  // kNowhere for a global.
  int SlotOf(const NamedPath& path) const {
    return path.root_kind == Operand::kGlobal ? kNowhere
                                              : path.root + (path.root_kind == Operand::kCell ? first_cell_ : 0);
  }
  Address Root(const NamedPath& path) const {
    return SlotOf(path) == kNowhere ? At(names_, path.root) : At(slots_, SlotOf(path));
  }
  const std::string& Attribute(int index) const { return objects_.String(At(names_, index)); }
  std::string Spelling(const NamedPath& path) const {
    std::string text = objects_.String(Root(path));
    for (size_t i = 0; i < std::min(path.attributes.size(), kMaxAttributesFollowed); ++i) {
      if (IsPlainName(Attribute(path.attributes[i]))) absl::StrAppend(&text, ".", Attribute(path.attributes[i]));
    }
    return text;
  }

 private:
  static Address At(const std::vector<Address>& list, int index) { return index < std::ssize(list) ? list[index] : 0; }

  Objects& objects_;
  std::vector<Address> slots_;
  std::vector<Address> names_;
  int first_cell_;
};

// A call that spans several lines stands on its first, and its arguments come just before it.
int StartOfStatement(const Instructions& instructions, int here) {
  int start = here;
  while (start > 0 && instructions[start - 1].line >= instructions[here].line) --start;
  return start;
}

void AddUse(const std::string& path, std::vector<std::string>& uses) {
  if (uses.size() < kMaxUses && std::ranges::count(uses, path) == 0) uses.push_back(path);
}

// To name an object is nearly to name its attributes.
Use Weaker(Use use) { return use > Use::kInFunction ? static_cast<Use>(static_cast<int>(use) - 1) : Use::kNone; }

}  // namespace

std::map<int, std::vector<std::string>> ValueReader::AddFrame(const PyFrame& frame, int number,
                                                              const Instructions& instructions,
                                                              const std::set<int>& tests) {
  const CodeNames code(frames_, objects_, frame.code);
  // Names are interned, so their addresses can be compared.
  const absl::flat_hash_set<Address> named(code.names().begin(), code.names().end());
  absl::flat_hash_map<Address, Address> globals;
  for (const auto& [name, value] :
       objects_.DictItems(objects_.memory().Follow(frame.address, objects_.layout().frame_globals))) {
    if (named.contains(name)) globals[name] = value;
  }
  std::map<std::string, Node> roots;
  const auto add = [&](const std::string& path, Address object, Use use, bool whole) {
    const ObjectKind kind = object_reader_.KindOf(object);
    if (kind == ObjectKind::kUnreadable || kind == ObjectKind::kCode) return false;
    Node& node = roots.try_emplace(path, Node{number, path, object}).first->second;
    node.use = std::max(node.use, use);
    node.named = node.named || whole;
    return true;
  };
  for (size_t slot = 0; slot < code.slots().size(); ++slot) {
    const std::string& name = objects_.String(code.slots()[slot]);
    if (IsPlainName(name)) add(name, frames_.Variable(frame, slot), Use::kInFunction, false);
  }
  for (const Address name : frame.function == "<module>" ? std::span(code.names()) : std::span<const Address>()) {
    if (IsPlainName(objects_.String(name))) add(objects_.String(name), globals[name], Use::kInFunction, false);
  }

  std::map<int, std::vector<std::string>> uses;
  const int here = std::max(0, InstructionAt(instructions, frame.offset));
  const int statement = instructions.empty() ? 0 : StartOfStatement(instructions, here);
  size_t followed = 0;
  for (const NamedPath& spelled : PathsIn(instructions)) {
    const int line = instructions[spelled.instruction].line;
    const Use use = spelled.instruction >= statement && spelled.instruction <= here       ? Use::kOnLine
                    : tests.contains(line) || std::abs(line - frame.line) <= kNearbyLines ? Use::kNearby
                                                                                          : Use::kInFunction;
    std::string path = objects_.String(code.Root(spelled));
    if (!IsPlainName(path) || (use == Use::kInFunction && depth_ == 0) || ++followed > kMaxPathsFollowed) continue;
    Address object =
        code.SlotOf(spelled) != kNowhere ? frames_.Variable(frame, code.SlotOf(spelled)) : globals[code.Root(spelled)];
    size_t taken = 0;
    for (; taken < std::min(spelled.attributes.size(), kMaxAttributesFollowed); ++taken) {
      const std::string& attribute = code.Attribute(spelled.attributes[taken]);
      const Address member = IsPlainName(attribute) ? object_reader_.Member(object, attribute) : 0;
      if (member == 0) break;
      object = member;
      absl::StrAppend(&path, ".", attribute);
    }
    const bool added = add(path, object, use, taken == spelled.attributes.size());
    if (!tests.contains(line)) continue;
    if (added) AddUse(path, uses[line]);
    // What could not be followed, such as dist.get_rank, still has a name.
    if (!spelled.attributes.empty()) AddUse(code.Spelling(spelled), uses[line]);
  }

  std::vector<Node> nodes;
  nodes.reserve(roots.size());
  for (auto& [path, node] : roots) nodes.push_back(std::move(node));
  std::ranges::stable_sort(nodes, std::greater(), &Node::use);
  nodes.resize(std::min(nodes.size(), kMaxRootsOfAFrame));
  for (Node& node : nodes) {
    queued_.emplace(number, node.path);
    queue_.push_back(std::move(node));
  }
  for (const Address constant :
       depth_ > 0 ? objects_.Elements(objects_.memory().Follow(frame.code, objects_.layout().code_constants), kMaxParts)
                  : std::vector<Address>()) {
    if (IsPlainName(objects_.String(constant))) constants_[number].insert(objects_.String(constant));
  }
  return uses;
}

void ValueReader::AddGlobals(const PyFrame& frame, int number) {
  const Address globals = objects_.memory().Follow(frame.address, objects_.layout().frame_globals);
  if (!modules_.insert(globals).second) return;
  const std::vector<Address> hidden = frames_.SlotNames(frame.code);
  size_t added = 0;
  for (const auto& [key, object] : objects_.DictItems(globals)) {
    const std::string& name = objects_.String(key);
    if (!IsPlainName(name) || object_reader_.KindOf(object) == ObjectKind::kCode ||
        std::ranges::count(hidden, key) > 0) {
      continue;
    }
    if (++added > kMaxRootsOfAFrame) return;
    if (queued_.emplace(number, name).second) queue_.push_back({number, name, object});
  }
}

void ValueReader::Record(const Node& node) {
  const auto add = [&](Aspect aspect, std::string text) {
    if (!text.empty()) values_.push_back({node.frame, node.path, aspect, std::move(text), node.use});
  };
  const auto truth = [](bool value) { return value ? "True" : "False"; };
  const ObjectKind kind = object_reader_.KindOf(node.object);
  if (kind == ObjectKind::kUnreadable) return;
  // A language model has tokens too, so small numbers and the sizes of tensors and lists are kept.
  const bool secret = std::ranges::any_of(
      std::vector<absl::string_view>(absl::StrSplit(node.path, absl::ByAnyChar(".['"), absl::SkipEmpty())),
      [](absl::string_view name) { return KindOfName(name) == NameKind::kSecret; });
  if (secret && (kind == ObjectKind::kString || kind == ObjectKind::kBytes || kind == ObjectKind::kPath)) return;
  std::string scalar = object_reader_.Scalar(node.object);
  if (!secret || std::ranges::count_if(scalar, absl::ascii_isdigit) <= kDigitsOfNoSecret) {
    add(Aspect::kValue, std::move(scalar));
  }
  if (const std::optional<std::vector<int64_t>> shape = object_reader_.Shape(node.object)) {
    add(Aspect::kShape, FormatShape(*shape));
  } else if (const bool is_text = kind == ObjectKind::kString; !is_text || node.use >= Use::kNearby) {
    if (const std::optional<int64_t> length = object_reader_.Length(node.object)) {
      add(Aspect::kLength, absl::StrCat(*length));
    }
  }
  if (!node.named) return;
  if (node.use >= Use::kNearby || kind == ObjectKind::kNone) add(Aspect::kIsNone, truth(kind == ObjectKind::kNone));
  if (const std::optional<double> number = object_reader_.Float(node.object)) {
    add(Aspect::kIsFinite, truth(std::isfinite(*number)));
  }
  if (node.use == Use::kOnLine) add(Aspect::kPlace, MaskSecrets(PlaceIn(object_reader_.Text(node.object))));
}

// The keys of a dict and the numbers in a list may be the job's data, so only some parts of those are followed.
void ValueReader::Expand(const Node& node) {
  const auto add = [&](std::string path, Address object, Use use) {
    if (queued_.size() < kMaxObjects && queued_.emplace(node.frame, path).second) {
      queue_.push_back({node.frame, std::move(path), object, use, node.depth + 1});
    }
  };
  const ObjectKind kind = object_reader_.KindOf(node.object);
  const auto has_shape = [&](Address object) {
    return object_reader_.KindOf(object) == ObjectKind::kTensor || object_reader_.KindOf(object) == ObjectKind::kArray;
  };
  if (kind == ObjectKind::kSequence && object_reader_.Length(node.object).value_or(kShortList + 1) <= kShortList) {
    for (int index = 0; const Address element : objects_.Elements(node.object, kShortList)) {
      if (has_shape(element)) add(absl::StrCat(node.path, "[", index, "]"), element, node.use);
      ++index;
    }
  }
  if (kind == ObjectKind::kDict && object_reader_.Length(node.object).value_or(kShortDict + 1) <= kShortDict) {
    for (const auto& [key, value] : objects_.DictItems(node.object)) {
      const std::string& name = objects_.String(key);
      if (IsPlainName(name) && (has_shape(value) || constants_[node.frame].contains(name))) {
        add(absl::StrCat(node.path, "['", name, "']"), value, node.use);
      }
    }
  }
  if (kind != ObjectKind::kInstance && kind != ObjectKind::kTorchModule) return;
  Items attributes = objects_.Attributes(node.object);
  attributes.resize(std::min(attributes.size(), kMaxParts));
  for (const auto& [key, value] : attributes) {
    const std::string& name = objects_.String(key);
    // Each of PyTorch's modules has some twenty tables of hooks and the like.
    const bool table = kind == ObjectKind::kTorchModule && absl::StartsWith(name, "_") && !objects_.IsScalar(value);
    if (IsPlainName(name) && !table) add(absl::StrCat(node.path, ".", name), value, Weaker(node.use));
  }
}

// Level by level, so that what the budget cuts off is the deepest.
std::vector<Value> ValueReader::Finish() {
  for (; !queue_.empty() && values_.size() < kMaxValues; queue_.pop_front()) {
    const Node& node = queue_.front();
    Record(node);
    // Another rank may lack the inner frames, and has to find the same names in the outer ones.
    const auto [outermost, is_new] = expanded_in_.try_emplace(node.object, node.frame);
    const ObjectKind kind = object_reader_.KindOf(node.object);
    if (is_new && (kind == ObjectKind::kInstance || kind == ObjectKind::kTorchModule)) {
      instances_.push_back(node.object);
    }
    if (node.depth >= depth_ || (!is_new && outermost->second <= node.frame)) continue;
    outermost->second = node.frame;
    Expand(node);
  }
  return std::move(values_);
}

std::vector<std::string> PathsOnLine(Frames& frames, Objects& objects, Address code, const Instructions& instructions,
                                     int line) {
  const CodeNames names(frames, objects, code);
  std::vector<std::string> uses;
  for (const NamedPath& spelled : PathsIn(instructions)) {
    if (instructions[spelled.instruction].line == line && IsPlainName(objects.String(names.Root(spelled)))) {
      AddUse(names.Spelling(spelled), uses);
    }
  }
  return uses;
}

std::string PlaceIn(absl::string_view text) {
  const auto is_blank = [](char letter) { return absl::ascii_isspace(letter) || absl::ascii_iscntrl(letter); };
  if (const size_t colon = text.find("://"); colon != absl::string_view::npos) {
    const absl::string_view scheme = text.substr(0, colon);
    absl::string_view host = text.substr(colon + 3);
    // A password may have any letter in it, so all up to the last @ counts as the login.
    host.remove_prefix(host.rfind('@') + 1);
    host = host.substr(0, host.find_first_of("/?#"));
    const bool plain = scheme.size() <= kLongestName && host.size() <= kLongestPlace &&
                       std::ranges::none_of(scheme, is_blank) && std::ranges::none_of(host, is_blank);
    return plain && !scheme.empty() && !host.empty() ? absl::StrCat(scheme, "://", host) : "";
  }
  if (text.size() > kLongestPlace || absl::StrContains(text, '@') || std::ranges::any_of(text, absl::ascii_iscntrl)) {
    return "";
  }
  const size_t dot = text.rfind('.');
  const absl::string_view extension = dot != absl::string_view::npos ? text.substr(dot + 1) : "";
  const bool named_as_file = !extension.empty() && extension.size() <= kLongestExtension &&
                             absl::ascii_isalpha(extension[0]) && std::ranges::all_of(extension, absl::ascii_isalnum) &&
                             std::ranges::none_of(text, is_blank);
  return named_as_file || StartsWithAny(text, {"/", "./", "../"}) ? std::string(text) : "";
}

}  // namespace torchbpf::python

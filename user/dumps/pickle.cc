#include "dumps/pickle.h"

#include <bit>
#include <deque>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/unpack.h"

namespace torchbpf {
namespace {

constexpr char kProtocol = '\x80';
constexpr int kMaxDepth = 16;
// A full recorder of 2,000 entries, each with 100 frames, has about a million values.
constexpr size_t kMaxOpcodes = 8'000'000;
constexpr size_t kMaxExpanded = 16'000'000;

struct Refused {
  absl::Status status;
};

void Require(bool condition, const char* problem) {
  if (!condition) throw Refused{absl::DataLossError(problem)};
}

// Runs the opcodes. A pickle refers to one value from many places, and fills a container after it has been referred to,
// so this builds a graph first. Throws Refused.
class Unpickler {
 public:
  Unpickler(absl::string_view file, rapidjson::Document& tree) : bytes_(file, kMaxSnapshotSize), tree_(tree) {}

  void Run() {
    size_t opcodes = 0;
    for (char opcode = Byte(); opcode != '.'; opcode = Byte()) {
      Require(++opcodes <= kMaxOpcodes, "it has over 8 million values");
      Step(opcode);
    }
    static_cast<rapidjson::Value&>(tree_) = Expand(Top(), 0);
  }

 private:
  struct Node {
    rapidjson::Value scalar;      // Or an empty array or object, to say which of those it is.
    std::vector<uint32_t> items;  // Of a dict, keys and values in turn.
  };

  char Byte() {
    const char byte = bytes_.Take();
    if (!bytes_.status().ok()) throw Refused{bytes_.status()};
    Require(!bytes_.exhausted(), "it is cut short");
    return byte;
  }

  uint64_t Unsigned(uint64_t size) {
    if (size > sizeof(uint64_t)) throw Refused{absl::UnimplementedError("it has a number of over 64 bits")};
    uint64_t value = 0;
    for (uint64_t i = 0; i < size; ++i) value |= uint64_t{static_cast<uint8_t>(Byte())} << 8 * i;
    return value;
  }

  int64_t Signed(uint64_t size) {
    const uint64_t value = Unsigned(size);
    const uint64_t unused = size == 0 ? 0 : 64 - 8 * size;
    return static_cast<int64_t>(value << unused) >> unused;
  }

  void Push(rapidjson::Value scalar, std::vector<uint32_t> items = {}) {
    stack_.push_back(nodes_.size());
    nodes_.push_back({std::move(scalar), std::move(items)});
  }

  // The size is not believed until the bytes have come. They stay in the tree's memory, for all that refer to them.
  void PushText(uint64_t size) {
    std::string text;
    while (text.size() < size) text += Byte();
    char* kept = static_cast<char*>(tree_.GetAllocator().Malloc(size + 1));
    kept[text.copy(kept, size)] = '\0';
    Push(rapidjson::Value(rapidjson::StringRef(kept, size)));
  }

  uint32_t Top() const {
    Require(!stack_.empty(), "it is damaged");
    return stack_.back();
  }

  std::vector<uint32_t> PopLast(size_t count) {
    Require(count <= stack_.size(), "it is damaged");
    std::vector<uint32_t> items(stack_.end() - static_cast<ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  std::vector<uint32_t> PopToMark() {
    Require(!marks_.empty(), "it is damaged");
    const size_t mark = marks_.back();
    marks_.pop_back();
    return PopLast(stack_.size() - mark);
  }

  void Append(const std::vector<uint32_t>& items, rapidjson::Type type) {
    Node& container = nodes_[Top()];
    Require(container.scalar.GetType() == type && (type == rapidjson::kArrayType || items.size() % 2 == 0),
            "it is damaged");
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void Remember(uint64_t key) { memo_[key] = Top(); }
  void Recall(uint64_t key) {
    Require(memo_.contains(key), "it is damaged");
    stack_.push_back(memo_[key]);
  }

  // The names are those of Python's pickletools.
  void Step(char opcode) {
    using rapidjson::kArrayType, rapidjson::kObjectType, rapidjson::Value;
    // clang-format off
    switch (opcode) {
      case kProtocol: Unsigned(1); return;
      case '\x95': Unsigned(8); return;                                         // FRAME
      case '(': return marks_.push_back(stack_.size());                         // MARK
      case 'N': return Push(Value());                                           // NONE
      case '\x88': case '\x89': return Push(Value(opcode == '\x88'));           // NEWTRUE, NEWFALSE
      case 'K': case 'M': return Push(Value(Unsigned(opcode == 'K' ? 1 : 2)));  // BININT1, BININT2
      case 'J': return Push(Value(Signed(4)));                                  // BININT
      case '\x8a': return Push(Value(Signed(Unsigned(1))));                     // LONG1
      case 'G': return Push(Value(std::bit_cast<double>(__builtin_bswap64(Unsigned(8)))));  // BINFLOAT
      case '\x8c': case 'C': return PushText(Unsigned(1));                      // SHORT_BINUNICODE, SHORT_BINBYTES
      case 'X': case 'B': return PushText(Unsigned(4));                         // BINUNICODE, BINBYTES
      case ']': case ')': return Push(Value(kArrayType));                       // EMPTY_LIST, EMPTY_TUPLE
      case '}': return Push(Value(kObjectType));                                // EMPTY_DICT
      case 't': return Push(Value(kArrayType), PopToMark());                    // TUPLE
      case '\x85': case '\x86': case '\x87':                                    // TUPLE1 to TUPLE3
        return Push(Value(kArrayType), PopLast(opcode - '\x84'));
      case 'a': return Append(PopLast(1), kArrayType);                          // APPEND
      case 'e': return Append(PopToMark(), kArrayType);                         // APPENDS
      case 's': return Append(PopLast(2), kObjectType);                         // SETITEM
      case 'u': return Append(PopToMark(), kObjectType);                        // SETITEMS
      case 'q': case 'r': return Remember(Unsigned(opcode == 'q' ? 1 : 4));     // BINPUT, LONG_BINPUT
      case '\x94': return Remember(memo_.size());                               // MEMOIZE
      case 'h': case 'j': return Recall(Unsigned(opcode == 'h' ? 1 : 4));       // BINGET, LONG_BINGET
      default:
        throw Refused{absl::UnimplementedError(absl::StrCat(
            "byte ", bytes_.Tell(), " of the pickle is no plain data, and torchbpf loads no class and runs no code"))};
    }
    // clang-format on
  }

  rapidjson::Value Expand(uint32_t index, int depth) {
    Require(depth <= kMaxDepth, "it nests too deeply");
    const Node& node = nodes_[index];
    // A text counts each time that it is referred to, and RapidJSON makes room for 16 members of any object.
    expanded_ += 1 + (node.scalar.IsString() ? node.scalar.GetStringLength() / 64 : node.scalar.IsObject() ? 16 : 0);
    Require(expanded_ <= kMaxExpanded, "it would take too much memory");
    auto& memory = tree_.GetAllocator();
    rapidjson::Value value(node.scalar, memory);
    if (value.IsArray()) {
      value.Reserve(node.items.size(), memory);
      for (const uint32_t item : node.items) value.PushBack(Expand(item, depth + 1), memory);
    }
    for (size_t i = 0; value.IsObject() && i < node.items.size(); i += 2) {
      rapidjson::Value key = Expand(node.items[i], depth + 1);
      if (key.IsString()) value.AddMember(key, Expand(node.items[i + 1], depth + 1), memory);
    }
    return value;
  }

  Unpacker bytes_;
  rapidjson::Document& tree_;
  std::deque<Node> nodes_;
  std::vector<uint32_t> stack_;
  std::vector<size_t> marks_;
  absl::flat_hash_map<uint64_t, uint32_t> memo_;
  size_t expanded_ = 0;
};

}  // namespace

bool IsPickle(absl::string_view file) { return Unpacker(file, kMaxSnapshotSize).Take() == kProtocol; }

absl::Status ParsePickle(absl::string_view file, rapidjson::Document& tree) {
  try {
    Unpickler(file, tree).Run();
  } catch (const Refused& refused) {
    return refused.status;
  }
  return absl::OkStatus();
}

}  // namespace torchbpf

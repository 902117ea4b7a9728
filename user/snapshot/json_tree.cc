#include "snapshot/json_tree.h"

#include <rapidjson/encodedstream.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "snapshot/snapshot_file.h"
#include "snapshot/unpack.h"

namespace torchbpf {
namespace {

struct AnyUtf : rapidjson::AutoUTF<unsigned> {};

}  // namespace
}  // namespace torchbpf

// RapidJSON would refuse the whole file for one name that is not UTF-8. Its bytes are kept, and spelled out when shown.
template <>
struct rapidjson::Transcoder<torchbpf::AnyUtf, rapidjson::UTF8<>> : Transcoder<AutoUTF<unsigned>, UTF8<>> {
  template <typename Input, typename Output>
  [[gnu::always_inline]] static bool Transcode(Input& input, Output& output) {
    if (input.GetType() != kUTF8) return Transcoder<AutoUTF<unsigned>, UTF8<>>::Transcode(input, output);
    output.Put(static_cast<char>(input.Peek()));
    const absl::string_view plain = input.TakeWithPlainText();
    std::ranges::copy(plain, static_cast<char*>(output.Push(plain.size())));
    return true;
  }
};

namespace torchbpf {
namespace {

using rapidjson::SizeType;

constexpr int kMaxNesting = 32;
constexpr size_t kMaxToken = 16 << 20;
constexpr size_t kLongestInlineString = 13;

// Ends early within a text that is too long, which the parser would collect whole before it shows it to the builder.
class TokenLimit {
 public:
  using Ch = char;

  explicit TokenLimit(Unpacker& bytes) : bytes_(bytes) {}

  [[gnu::always_inline]] char Take() { return ++in_token_ <= kMaxToken ? bytes_.Take() : '\0'; }
  // Bytes of a string that stand for themselves.
  absl::string_view TakePlainText() {
    const absl::string_view ready = bytes_.Ready();
    const auto is_special = [](unsigned char c) { return c == '"' || c == '\\' || c < ' '; };
    // The last is left, so that taking one more does not replace the block.
    const size_t size = ready.empty() ? 0 : std::find_if(ready.begin(), ready.end() - 1, is_special) - ready.begin();
    bytes_.Skip(size);
    in_token_ += size;
    return ready.substr(0, size);
  }
  const char* Peek4() const { return bytes_.Peek4(); }
  size_t Tell() const { return bytes_.Tell(); }

  void EndToken() { in_token_ = exceeded() ? in_token_ : 0; }
  bool exceeded() const { return in_token_ > kMaxToken; }

 private:
  Unpacker& bytes_;
  size_t in_token_ = 0;
};

// The characters of a file in any UTF. RapidJSON's own stream takes each through a function pointer.
class Characters {
 public:
  using Ch = unsigned;

  explicit Characters(TokenLimit& bytes) : bytes_(bytes), any_(bytes), next_(any_.Peek()) {}

  rapidjson::UTFType GetType() const { return any_.GetType(); }
  Ch Peek() const { return next_; }
  [[gnu::always_inline]] Ch Take() {
    return std::exchange(next_, GetType() == rapidjson::kUTF8 ? static_cast<unsigned char>(bytes_.Take()) : TakeWide());
  }
  // In UTF-8: takes a character, and returns the plain ones after it, which are taken too.
  absl::string_view TakeWithPlainText() {
    const absl::string_view plain = bytes_.TakePlainText();
    Take();
    return plain;
  }
  size_t Tell() const { return bytes_.Tell(); }

  // The parser names these, and calls them only on a text that it may change.
  static Ch* PutBegin() { return nullptr; }
  static void Put(Ch /*unused*/) {}
  static size_t PutEnd(Ch* /*unused*/) { return 0; }

 private:
  Ch TakeWide() {
    any_.Take();
    return any_.Peek();
  }

  TokenLimit& bytes_;
  rapidjson::AutoUTFInputStream<unsigned, TokenLimit> any_;
  Ch next_;
};

// Builds the tree, and stops the parser before that takes too much stack or memory.
class BoundedBuilder {
 public:
  BoundedBuilder(rapidjson::Document& tree, TokenLimit& input, size_t spent)
      : tree_(tree), input_(input), kept_(spent) {}

  bool Null() { return Push() && tree_.Null(); }
  bool Bool(bool value) { return Push() && tree_.Bool(value); }
  bool Int(int value) { return Push() && tree_.Int(value); }
  bool Uint(unsigned value) { return Push() && tree_.Uint(value); }
  bool Int64(int64_t value) { return Push() && tree_.Int64(value); }
  bool Uint64(uint64_t value) { return Push() && tree_.Uint64(value); }
  bool Double(double value) { return Push() && tree_.Double(value); }
  bool RawNumber(const char* text, SizeType size, bool copy) { return Push(size) && tree_.RawNumber(text, size, copy); }
  bool String(const char* text, SizeType size, bool copy) { return Push(size) && tree_.String(text, size, copy); }
  bool Key(const char* text, SizeType size, bool copy) { return Push(size) && tree_.Key(text, size, copy); }
  bool StartObject() { return Enter() && tree_.StartObject(); }
  bool EndObject(SizeType size) { return Leave(size_t{2} * size) && tree_.EndObject(size); }
  bool StartArray() { return Enter() && tree_.StartArray(); }
  bool EndArray(SizeType size) { return Leave(size) && tree_.EndArray(size); }

  // Null while it is within the limits.
  const char* Excess() const {
    return depth_ > kMaxNesting ? "it nests too deeply"
           : !Fits()            ? kTooMuchMemory
           : input_.exceeded()  ? "it has a text of over 16 MB"
                                : nullptr;
  }
  size_t kept() const { return kept_; }

 private:
  // The tree keeps a value on a stack until its list or object ends, and then copies it.
  bool Push(size_t text_size = 0) {
    input_.EndToken();
    most_stacked_ = std::max(most_stacked_, ++stacked_);
    kept_ += sizeof(rapidjson::Value) + (text_size > kLongestInlineString ? text_size + sizeof(void*) : 0);
    return Fits();
  }
  bool Enter() { return ++depth_ <= kMaxNesting && Push(); }
  bool Leave(size_t values) {
    stacked_ -= values;
    return --depth_ >= 0;
  }
  bool Fits() const { return kept_ + most_stacked_ * sizeof(rapidjson::Value) <= kMaxSnapshotMemory; }

  rapidjson::Document& tree_;
  TokenLimit& input_;
  size_t kept_;
  int depth_ = 0;
  size_t stacked_ = 0;
  size_t most_stacked_ = 0;
};

}  // namespace

absl::StatusOr<size_t> ParseJsonTree(absl::string_view file, rapidjson::Document& tree) {
  Unpacker bytes(file, kMaxSnapshotSize);
  TokenLimit limited(bytes);
  Characters text(limited);
  BoundedBuilder builder(tree, limited, file.size());
  rapidjson::GenericReader<AnyUtf, rapidjson::UTF8<>> parser;
  auto parse = [&](rapidjson::Document& /*tree*/) {
    return !parser.Parse<rapidjson::kParseFullPrecisionFlag>(text, builder).IsError();
  };
  tree.Populate(parse);

  if (const char* excess = builder.Excess()) {
    return absl::ResourceExhaustedError(absl::StrCat("it is not a torchbpf snapshot: ", excess));
  }
  // The stream is one character ahead of the parser, so this counts from 1.
  const size_t stopped_at = parser.HasParseError() ? parser.GetErrorOffset() : text.Tell();
  rapidjson::SkipWhitespace(text);
  if (!bytes.status().ok()) return bytes.status();
  // Also without an error, as the parser takes a zero byte for the end.
  if (!bytes.exhausted()) {
    return absl::DataLossError(absl::StrCat("it is damaged, or no snapshot: the JSON breaks at byte ", stopped_at));
  }
  if (!parser.HasParseError()) return builder.kept();
  const bool empty = parser.GetParseErrorCode() == rapidjson::kParseErrorDocumentEmpty;
  return absl::DataLossError(empty ? "it is empty" : "it is cut short");
}

}  // namespace torchbpf

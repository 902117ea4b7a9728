#include "snapshot/json_tree.h"

#include <rapidjson/encodedstream.h>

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
  static bool Transcode(Input& input, Output& output) {
    if (input.GetType() != kUTF8) return Transcoder<AutoUTF<unsigned>, UTF8<>>::Transcode(input, output);
    output.Put(static_cast<char>(input.Take()));
    return true;
  }
};

namespace torchbpf {
namespace {

using rapidjson::SizeType;

constexpr int kMaxNesting = 16;
constexpr size_t kMaxValues = 16'000'000;

// Builds the tree, and stops the parser before that takes too much stack or memory.
class BoundedBuilder {
 public:
  explicit BoundedBuilder(rapidjson::Document& tree) : tree_(tree) {}

  bool Null() { return Count() && tree_.Null(); }
  bool Bool(bool value) { return Count() && tree_.Bool(value); }
  bool Int(int value) { return Count() && tree_.Int(value); }
  bool Uint(unsigned value) { return Count() && tree_.Uint(value); }
  bool Int64(int64_t value) { return Count() && tree_.Int64(value); }
  bool Uint64(uint64_t value) { return Count() && tree_.Uint64(value); }
  bool Double(double value) { return Count() && tree_.Double(value); }
  bool RawNumber(const char* text, SizeType size, bool copy) { return Count() && tree_.RawNumber(text, size, copy); }
  bool String(const char* text, SizeType size, bool copy) { return Count() && tree_.String(text, size, copy); }
  bool Key(const char* text, SizeType size, bool copy) { return tree_.Key(text, size, copy); }
  bool StartObject() { return Enter() && tree_.StartObject(); }
  bool EndObject(SizeType size) { return Leave() && tree_.EndObject(size); }
  bool StartArray() { return Enter() && tree_.StartArray(); }
  bool EndArray(SizeType size) { return Leave() && tree_.EndArray(size); }

  // Null while it is within the limits.
  const char* Excess() const {
    return depth_ > kMaxNesting   ? "it nests too deeply"
           : values_ > kMaxValues ? "it has over 16 million values"
                                  : nullptr;
  }

 private:
  bool Count() { return ++values_ <= kMaxValues; }
  bool Enter() { return ++depth_ <= kMaxNesting && Count(); }
  bool Leave() { return --depth_ >= 0; }

  rapidjson::Document& tree_;
  int depth_ = 0;
  size_t values_ = 0;
};

}  // namespace

absl::Status ParseJsonTree(absl::string_view file, rapidjson::Document& tree) {
  Unpacker bytes(file, kMaxSnapshotSize);
  rapidjson::AutoUTFInputStream<unsigned, Unpacker> text(bytes);
  BoundedBuilder builder(tree);
  rapidjson::GenericReader<AnyUtf, rapidjson::UTF8<>> parser;
  auto parse = [&](rapidjson::Document& /*tree*/) { return !parser.Parse(text, builder).IsError(); };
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
  if (!parser.HasParseError()) return absl::OkStatus();
  const bool empty = parser.GetParseErrorCode() == rapidjson::kParseErrorDocumentEmpty;
  return absl::DataLossError(empty ? "it is empty" : "it is cut short");
}

}  // namespace torchbpf

#include "base/json_writer.h"

#include <utf8proc.h>

#include <algorithm>
#include <cmath>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"

namespace torchbpf {
namespace {

std::string ValidUtf8(absl::string_view text) {
  std::string valid;
  while (!text.empty()) {
    int32_t code = 0;
    const auto size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    absl::StrAppend(&valid, size > 0 ? text.substr(0, size) : "\ufffd");
    text.remove_prefix(size > 0 ? size : 1);
  }
  return valid;
}

}  // namespace

JsonWriter::JsonWriter() : writer_(output_) {}

void JsonWriter::Null() { writer_.Null(); }
void JsonWriter::Bool(bool value) { writer_.Bool(value); }
void JsonWriter::Signed(int64_t value) { writer_.Int64(value); }
void JsonWriter::Unsigned(uint64_t value) { writer_.Uint64(value); }
void JsonWriter::Double(double value) { std::isfinite(value) ? writer_.Double(value) : writer_.Null(); }

void JsonWriter::String(absl::string_view text) {
  if (std::ranges::all_of(text, [](char byte) { return absl::ascii_isascii(byte); })) {
    writer_.String(text.empty() ? "" : text.data(), text.size());
  } else {
    const std::string valid = ValidUtf8(text);
    writer_.String(valid.data(), valid.size());
  }
}

void JsonWriter::StartObject() { writer_.StartObject(); }
void JsonWriter::EndObject() { writer_.EndObject(); }
void JsonWriter::StartList() { writer_.StartArray(); }
void JsonWriter::EndList() { writer_.EndArray(); }

std::string JsonWriter::Finish() && { return std::move(output_.text += '\n'); }

}  // namespace torchbpf

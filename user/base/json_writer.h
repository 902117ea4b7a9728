// JSON written as it comes, with no tree: one of 16,000 stacks would take gigabytes.
#pragma once

#include <rapidjson/writer.h>

#include <cstdint>
#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

// The result is one line of valid JSON, whatever the values were.
class JsonWriter {
 public:
  JsonWriter();

  void Null();
  void Bool(bool value);
  void Signed(int64_t value);
  void Unsigned(uint64_t value);
  void Double(double value);            // Null unless it is finite.
  void String(absl::string_view text);  // Each byte that is not UTF-8 becomes U+FFFD. Also writes an object's keys.

  template <typename T>
  void Scalar(const T& value) {
    if constexpr (std::is_same_v<T, bool>) {
      Bool(value);
    } else if constexpr (std::is_floating_point_v<T>) {
      Double(value);
    } else if constexpr (std::is_signed_v<T>) {
      Signed(value);
    } else if constexpr (std::is_unsigned_v<T>) {
      Unsigned(value);
    } else {
      String(value);
    }
  }

  void StartObject();
  void EndObject();
  void StartList();
  void EndList();

  // The text, with a newline at its end.
  std::string Finish() &&;

 private:
  struct Output {
    using Ch = char;
    void Put(char letter) { text.push_back(letter); }
    void Flush() {}
    std::string text;
  };

  Output output_;
  rapidjson::Writer<Output> writer_;
};

}  // namespace torchbpf

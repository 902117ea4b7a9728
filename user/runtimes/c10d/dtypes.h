#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace torchbpf {

// Of a c10::ScalarType.
inline std::string DtypeName(uint16_t index) {
  static constexpr std::array kNames = {"uint8",   "int8",    "int16",     "int32",     "int64",      "float16",
                                        "float32", "float64", "complex32", "complex64", "complex128", "bool",
                                        "qint8",   "quint8",  "qint32",    "bfloat16"};
  return index < kNames.size() ? kNames.at(index) : absl::StrCat("dtype ", index);
}

}  // namespace torchbpf

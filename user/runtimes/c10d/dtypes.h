#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>

#include "absl/strings/str_cat.h"

namespace torchbpf {

// By c10::ScalarType: its name in C++, and in Python.
inline constexpr auto kDtypes = std::to_array<std::pair<const char*, const char*>>({{"Byte", "uint8"},
                                                                                    {"Char", "int8"},
                                                                                    {"Short", "int16"},
                                                                                    {"Int", "int32"},
                                                                                    {"Long", "int64"},
                                                                                    {"Half", "float16"},
                                                                                    {"Float", "float32"},
                                                                                    {"Double", "float64"},
                                                                                    {"ComplexHalf", "complex32"},
                                                                                    {"ComplexFloat", "complex64"},
                                                                                    {"ComplexDouble", "complex128"},
                                                                                    {"Bool", "bool"},
                                                                                    {"QInt8", "qint8"},
                                                                                    {"QUInt8", "quint8"},
                                                                                    {"QInt32", "qint32"},
                                                                                    {"BFloat16", "bfloat16"}});

inline std::string DtypeName(uint16_t index) {
  return index < kDtypes.size() ? kDtypes.at(index).second : absl::StrCat("dtype ", index);
}

// Empty for one that is not listed, so that it is not taken to differ from the same one read by its number.
inline std::string DtypeName(const std::string& in_cpp) {
  const auto* found = std::ranges::find_if(kDtypes, [&](const auto& names) { return in_cpp == names.first; });
  return found != kDtypes.end() ? found->second : "";
}

}  // namespace torchbpf

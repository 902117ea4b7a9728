#pragma once

#include "absl/strings/string_view.h"

namespace torchbpf {

inline absl::string_view Basename(absl::string_view path) { return path.substr(path.rfind('/') + 1); }

inline absl::string_view Dirname(absl::string_view path) {
  const size_t slash = path.rfind('/');
  return slash == absl::string_view::npos ? absl::string_view() : path.substr(0, slash);
}

}  // namespace torchbpf

#pragma once

#include "base/text.h"

namespace torchbpf {

// Whether the file of this name is CPython's program or library.
inline bool IsInterpreter(absl::string_view library) { return StartsWithAny(library, {"python", "libpython"}); }

}  // namespace torchbpf

// The compressed tables of a code object. Offsets are in bytes into its instructions.
#pragma once

#include "absl/strings/string_view.h"

namespace torchbpf::python {

// An instruction that has no line, such as a loop's jump, gets that of the one before. 0 if the table is broken.
int LineAt(int minor, absl::string_view table, int first_line, int offset);

// From 3.11: how many slots of the value stack the innermost handler around `offset` keeps. 0 if there is none.
int HandlerDepthAt(absl::string_view table, int offset);

}  // namespace torchbpf::python

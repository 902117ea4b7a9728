// The compressed tables of a code object. Offsets are in bytes into its instructions.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/strings/string_view.h"

namespace torchbpf::python {

// An instruction that has no line, such as a loop's jump, gets that of the one before. 0 if the table is broken.
int LineAt(int minor, absl::string_view table, int first_line, int offset);

// The same for each of the first `units` pairs of bytes.
std::vector<int> LinesOfUnits(int minor, absl::string_view table, int first_line, size_t units);

// An exception from `start` up to `end` goes to `target`, which keeps `depth` slots of the value stack.
struct HandlerRange {
  int64_t start = 0;
  int64_t end = 0;
  int64_t target = 0;
  int depth = 0;
};

// From 3.11. In a sound table they are in order, and do not overlap.
std::vector<HandlerRange> HandlersIn(absl::string_view table);

// From 3.11: how many slots of the value stack the innermost handler around `offset` keeps. 0 if there is none.
int HandlerDepthAt(absl::string_view table, int offset);

}  // namespace torchbpf::python

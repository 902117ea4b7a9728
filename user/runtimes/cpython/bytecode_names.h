// The objects that a function's code names. Names are indices, into its slots or into its list of names.
#pragma once

#include <optional>
#include <vector>

#include "runtimes/cpython/bytecode.h"

namespace torchbpf::python {

// A variable or a global, and the attributes that are taken from it in turn, as in `self.config.steps`.
struct NamedPath {
  int instruction = 0;
  Operand root_kind = Operand::kVariable;
  int root = 0;
  std::vector<int> attributes;
};

std::vector<NamedPath> PathsIn(const Instructions& instructions);

// A method that does nothing but `return self.one.two`, or `return function(self.one.two)`.
struct Getter {
  std::vector<int> attributes;
  int function = kNowhere;
};

std::optional<Getter> GetterIn(const Instructions& instructions);

}  // namespace torchbpf::python

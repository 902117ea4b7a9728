#include "runtimes/cpython/layout.h"

#include <array>

namespace torchbpf::python {

const Layout* LayoutFor(int minor) {
  static constexpr std::array kLayouts = {
#include "runtimes/cpython/layouts.inc"
  };
  for (const Layout& layout : kLayouts) {
    if (layout.minor == minor) return &layout;
  }
  return nullptr;
}

}  // namespace torchbpf::python

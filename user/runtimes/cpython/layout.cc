#include "runtimes/cpython/layout.h"

#include <array>

namespace torchbpf::python {
namespace {

#include "runtimes/cpython/layouts.inc"

}  // namespace

const Layout* LayoutFor(int minor, bool free_threaded) {
  for (const Layout& layout : kLayouts) {
    if (layout.minor == minor && layout.free_threaded == free_threaded) return &layout;
  }
  return nullptr;
}

int LatestMinor() { return kLayouts.back().minor; }

std::span<const PublishedField> PublishedFields() { return kPublishedFields; }

std::span<const uint64_t> LatestTable(bool free_threaded) {
  return free_threaded ? kLatestFreeThreadedTable : kLatestTable;
}

}  // namespace torchbpf::python

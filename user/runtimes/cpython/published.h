// The layout of an interpreter that publishes its offsets, as each does from 3.13.
#pragma once

#include <optional>

#include "runtimes/cpython/layout.h"
#include "target/job_view.h"

namespace torchbpf::python {

// Nothing if `runtime` starts with no table. One that is `assumed` must not be used before it has passed `Fits`.
std::optional<Layout> PublishedLayout(Memory& memory, Address runtime, int minor);

// Whether the layout leads to what every interpreter has: known objects, and threads with whole frames. It does not
// before the interpreter has started, and may not while all threads run.
bool Fits(const Layout& layout, const ProcessView& process, Address runtime);

}  // namespace torchbpf::python

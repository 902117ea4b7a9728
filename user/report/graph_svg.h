#pragma once

#include <string>

#include "report/graph.h"

namespace torchbpf {

// Each thread's box carries `data-panel`: `prefix` and the number of its node.
std::string RenderGraphSvg(const Graph& graph, const std::string& prefix);

}  // namespace torchbpf

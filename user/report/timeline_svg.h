#pragma once

#include <string>

#include "torchbpf/finding.h"

namespace torchbpf {

// A bar for each rank, coloured by the columns of the table. Of many ranks, those that wait least.
std::string RenderTimelineSvg(const Pace& pace);

}  // namespace torchbpf

// What has grown from one recording to another. The program may have been edited in between.
#pragma once

#include "torchbpf/finding.h"

namespace torchbpf {

Comparison Compare(const Pace& before, const Pace& now);

}  // namespace torchbpf

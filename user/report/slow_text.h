// The parts of the text that only `slow` prints.
#pragma once

#include "report/page.h"

namespace torchbpf {

void AddSlowness(const Finding& finding, Page& page);
void AddPaceTable(const Pace& pace, Page& page);

}  // namespace torchbpf

// The parts of the text that only `slow` prints.
#pragma once

#include "report/page.h"

namespace torchbpf {

void AddSlowness(const Finding& finding, Page& page);
void AddWhereTimeGoes(const Pace& pace, Page& page);
void AddComparison(const Comparison& comparison, Page& page);

}  // namespace torchbpf

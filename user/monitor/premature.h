#pragma once

#include "torchbpf/finding.h"

namespace torchbpf {

// Whether it is a stall whose culprit runs, and has not been watched for long enough to tell whether it gets somewhere.
bool IsPremature(const Finding& finding, const Inspection& inspection, Nanos threshold);

}  // namespace torchbpf

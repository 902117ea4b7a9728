// The verdict on any snapshot, with its timelines if it has some. Pure, like the rest of the analysis.
#pragma once

#include "rules/user_code.h"
#include "torchbpf/finding.h"

namespace torchbpf {

// At its own threshold. One without timelines, or whose training turns out to hang, gets the usual report with no
// `pace`. A hang beside training that goes on comes before the causes of slowness.
Report Judge(Snapshot snapshot, const UserCode& user_code = {});

}  // namespace torchbpf

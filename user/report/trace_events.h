// The ranks' timelines in the Trace Event Format, which Perfetto opens.
#pragma once

#include <string>

#include "absl/strings/string_view.h"
#include "torchbpf/finding.h"

namespace torchbpf {

// A snapshot's file with the trace put in front of its fields. Perfetto and torchbpf each pass over the other's.
std::string WithTraceEvents(absl::string_view snapshot_file, const Pace& pace);

}  // namespace torchbpf

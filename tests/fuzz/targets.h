// Each parser of ours behind one signature, for libFuzzer and for the test that replays its finds.
#pragma once

#include <map>
#include <string>

#include "absl/strings/string_view.h"

namespace torchbpf {

using FuzzTarget = void (*)(absl::string_view input);

const std::map<std::string, FuzzTarget>& FuzzTargets();

}  // namespace torchbpf

// The words of advice. They are all in advice.toml.
#pragma once

#include <string>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Empty for a code that this release does not know, as one in a snapshot from a newer release.
std::string Worded(const Advice& advice);

// A paragraph for each.
std::vector<std::string> Worded(const std::vector<std::vector<Advice>>& lines);

}  // namespace torchbpf

// Files of the first release hold some facts only as words. This is the one place that reads such words.
#pragma once

#include "absl/strings/string_view.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Fills in the facts that an inspection lacks. Those that it has are left alone.
void Upgrade(Snapshot& snapshot);

// The inverse of StoreId::name. Any text is accepted, and comes back unchanged as the name.
StoreId ParseStoreName(absl::string_view name);

}  // namespace torchbpf

#pragma once

#include "daemon/options.h"
#include "torchbpf/engine.h"

namespace torchbpf::engine {

// Runs the daemon until `should_stop`. Its log goes to `on_note`.
absl::Status ServeHost(const DaemonOptions& options, const Hooks& hooks);

}  // namespace torchbpf::engine

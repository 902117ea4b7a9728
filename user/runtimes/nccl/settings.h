// The variables of NCCL that all ranks have to set alike. No other is read, as some hold secrets.
#pragma once

#include <vector>

#include "target/job_view.h"

namespace torchbpf::nccl {

// Those that the process has set, by name. NCCL puts what it reads from nccl.conf into the environment too.
std::vector<Setting> SettingsOf(const ProcessView& process);

}  // namespace torchbpf::nccl

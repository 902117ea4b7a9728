// How the commands use the engine: with the terminal and the stop signals, and by way of sudo.
#pragma once

#include "cli/commands.h"

namespace torchbpf {

engine::Hooks ConsoleHooks();

// For `dump` and `slow`, which can find the job themselves. They try the daemon and sudo before they do without BPF.
absl::StatusOr<Snapshot> ObserveForSaving(JobOptions job, const DumpOptions& options);

// That of one of those two, which writes the snapshot to standard output. `time` is the duration or the threshold.
std::vector<std::string> SavingCommand(const std::string& program, bool slow, Nanos time, const UserCode& user_code);

}  // namespace torchbpf

// What `watch` and `run` print while they follow a job.
#pragma once

#include <functional>

#include "cli/commands.h"

namespace torchbpf {

// Into the job's own, nothing is written while the job is healthy.
enum class Terminal { kOurs, kTheJobs };

// Prints each change of the findings until the job ends or we are told to stop. Returns the exit status. `hooks` may
// bring all but those that print. `on_armed` is called before anything is written, which may
// block.
absl::StatusOr<int> FollowAndPrint(
    const JobOptions& job, const ReportOptions& output, Terminal terminal, engine::FollowHooks hooks,
    const std::function<void()>& on_armed = [] {});

}  // namespace torchbpf

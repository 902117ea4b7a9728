// Recording a job for a set time.
#pragma once

#include <functional>

#include "cli/commands.h"
#include "profile/profile_recorder.h"

namespace torchbpf {

// Until the time is up, the job ends, we are told to stop or the recorder is full. It must have been started.
absl::Status RecordFor(Nanos duration, Capturer& capturer, ProfileRecorder& recorder,
                       const std::function<void(Look)>& on_look = {});

// A snapshot whose last look has the timelines of that time.
absl::StatusOr<Snapshot> RecordTimelines(CaptureOptions capture, Nanos duration);

}  // namespace torchbpf

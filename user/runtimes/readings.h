// What the shared readers have made of one inspection. capture/read_job.cc shows which needs which.
#pragma once

#include "runtimes/asyncio/event_loops.h"
#include "runtimes/autograd/engine_stack.h"
#include "runtimes/c10d/local_group.h"
#include "runtimes/cpython/interpreter.h"
#include "runtimes/cuda/gpu_use.h"
#include "runtimes/gloo/group_tracker.h"
#include "runtimes/process_roles.h"

namespace torchbpf {

struct Readings {
  const JobView& job;
  python::Interpreters python;
  PerProcess<asyncio::EventLoops> event_loops;
  Engines engines;
  ProcessRoles roles;
  gloo::Trackers gloo;
  GpuCalls gpu_calls;
  RankReadings ranks;
  GpuReadings gpus;
};

}  // namespace torchbpf

#include "capture/read_job.h"

#include "capture/stacks.h"
#include "runtimes/c10d/ranks.h"
#include "runtimes/cuda/cuda.h"
#include "runtimes/dataloader/dataloader.h"
#include "runtimes/mpi/mpi.h"
#include "runtimes/nccl/nccl.h"

namespace torchbpf {

// A reader takes what it needs from the others as arguments, so it cannot be moved above them.
Readings ReadJob(JobView& job) {
  UnwindThreads(job);
  python::Interpreters python = python::ReadPython(job);
  PerProcess<asyncio::EventLoops> event_loops = asyncio::ReadEventLoops(job, python);
  UpdateUserCode(python, job);
  Engines engines = ReadEngines(job);
  BuildStacks(python, engines, job);

  ProcessRoles roles = ReadLoaderWorkers(job, python);
  GpuCalls gpu_calls = ReadGpuCalls(job);

  LocalGroups groups;
  gloo::Trackers gloo = gloo::ReadGloo(job, groups);
  ReadGroupsBeingJoined(job, python, groups);
  PerProcess<GpuUse> nccl = ReadNccl(job, python, roles, gpu_calls, groups);
  ReadMpi(job, groups);
  RankReadings ranks = MatchRanks(job, python, roles, std::move(groups));

  GpuReadings gpus = ReadDevices(job, gpu_calls, std::move(nccl), ranks);
  return {job,
          std::move(python),
          std::move(event_loops),
          std::move(engines),
          std::move(roles),
          std::move(gloo),
          std::move(gpu_calls),
          std::move(ranks),
          std::move(gpus)};
}

}  // namespace torchbpf

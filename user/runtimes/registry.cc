#include "runtimes/asyncio/asyncio.h"
#include "runtimes/autograd/autograd.h"
#include "runtimes/c10d/rendezvous.h"
#include "runtimes/cpython/cpython.h"
#include "runtimes/cpython/library_rules.h"
#include "runtimes/cuda/cuda.h"
#include "runtimes/dataloader/dataloader.h"
#include "runtimes/glibc/glibc.h"
#include "runtimes/gloo/gloo.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/mpi/mpi.h"
#include "runtimes/nccl/nccl.h"
#include "runtimes/openmp/openmp.h"
#include "runtimes/ray/ray.h"
#include "runtimes/rpc/rpc.h"
#include "runtimes/runtime.h"
#include "runtimes/shared_memory/shared_memory.h"
#include "runtimes/zeromq/zeromq.h"

namespace torchbpf {

std::vector<Runtime> AllRuntimes() {
  // A user's rule says most. vLLM's ring sleeps in ZeroMQ, and a task that awaits ZeroMQ is a task too.
  return {python::LibraryRulesRuntime(),
          SharedMemoryRuntime(),
          ZeroMqRuntime(),
          AsyncioRuntime(),
          AutogradRuntime(),
          C10dRuntime(),
          CPythonRuntime(),
          CudaRuntime(),
          DataLoaderRuntime(),
          GlibcRuntime(),
          GlooRuntime(),
          IpcRuntime(),
          MpiRuntime(),
          NcclRuntime(),
          OpenMpRuntime(),
          RayRuntime(),
          RpcRuntime()};
}

}  // namespace torchbpf

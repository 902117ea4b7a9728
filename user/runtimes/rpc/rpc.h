// Calls of torch.distributed.rpc, followed to the thread of the callee that runs them.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

Runtime RpcRuntime();

}  // namespace torchbpf

// A request in vLLM's API server, which waits for what the engine sends back over ZeroMQ.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

std::optional<SeenWait> VllmRequestWait(const Readings& readings, const ThreadView& view);
void VllmEngineProvisions(const Readings& readings, const ThreadView& view, std::vector<Provision>& provisions);

}  // namespace torchbpf

// The two threads that the CUDA driver starts with its first context, as in NVIDIA/nccl#1013 and TensorRT-LLM#2560.
// Built alone, with START_WHEN_LOADED, this gives them to a job that uses no GPU.
#include <poll.h>
#include <pthread.h>

#include <thread>

void StandInStartDriverThreads() {
  for (const auto& [name, timeout_ms] : {std::pair("cuda00006000019", -1), std::pair("cuda-EvtHandlr", 100)}) {
    std::thread thread([timeout = timeout_ms] {
      while (true) poll(nullptr, 0, timeout);
    });
    pthread_setname_np(thread.native_handle(), name);
    thread.detach();
  }
}

#ifdef START_WHEN_LOADED
[[gnu::constructor]] static void Start() { StandInStartDriverThreads(); }
#endif

// A stand-in for the CUDA runtime and driver, enough for real PyTorch to run on. Streams and events are asynchronous
// and ordered as the real ones are. Device memory is host memory, copies are real, and kernels compute nothing.
#include <cuda.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <utility>
#include <vector>

#include "stand_in.h"

using Flag = std::shared_ptr<std::atomic<bool>>;

struct CUevent_st {
  Flag reached = std::make_shared<std::atomic<bool>>(true);
  bool captured = false;
};

struct CUuserObject_st {
  std::shared_ptr<void> owned;
};

struct CUgraph_st {
  std::vector<std::function<bool()>> steps;    // Of all its streams, in the order in which they were captured.
  std::vector<std::shared_ptr<void>> objects;  // They live until it, its instances and their launches have all gone.
};
struct CUgraphExec_st : CUgraph_st {};

namespace {

using Clock = std::chrono::steady_clock;

constexpr size_t kQueueDepth = 1024;
constexpr int kCyclesPerNanosecond = 2;
constexpr size_t kMemory = size_t{16} << 30;

struct Gpu {
  std::mutex mutex;
  std::map<cudaStream_t, std::deque<std::function<bool()>>> streams;
  std::atomic<size_t> queued = 0;

  [[noreturn]] void Run() {
    for (;; usleep(queued > 0 ? 500 : 2000)) {
      const std::lock_guard lock(mutex);
      for (auto& [stream, queue] : streams) {
        for (; !queue.empty() && queue.front()(); --queued) queue.pop_front();
      }
    }
  }
};

Gpu& TheGpu() {
  static Gpu* gpu = [] {
    auto* made = new Gpu;
    std::thread([made] { made->Run(); }).detach();
    StandInStartDriverThreads();
    return made;
  }();
  return *gpu;
}

struct Capture {
  cudaGraph_t graph = nullptr;
  std::set<cudaStream_t> streams;
};

thread_local Capture capture;
std::mutex context_lock;
std::atomic<bool> held = false;
std::atomic<bool> sleeps = false;
thread_local int current_device = 0;
const void* sleep_kernel = nullptr;  // Behind torch.cuda._sleep, which takes a number of cycles.

Flag Mark(cudaStream_t stream) {
  Flag flag = std::make_shared<std::atomic<bool>>(false);
  StandInLaunch(stream, [flag] { return *flag = true; });
  return flag;
}

cudaError_t Await(const Flag& flag) {
  StandInWait([&] { return flag->load(); });
  return cudaSuccess;
}

cudaError_t Drain() {
  StandInWait([] { return TheGpu().queued == 0; });
  return cudaSuccess;
}

// By default a kernel is loaded at its first launch: see "Lazy Loading" in the CUDA 13.0 Programming Guide.
void LoadIfNew(const void* kernel) {
  static std::mutex mutex;
  static std::set<const void*> loaded;
  std::unique_lock lock(mutex);
  const char* mode = std::getenv("CUDA_MODULE_LOADING");
  if (!loaded.insert(kernel).second || (mode != nullptr && std::strcmp(mode, "EAGER") == 0)) return;
  lock.unlock();
  cuLibraryLoadData(nullptr, kernel, nullptr, nullptr, 0, nullptr, nullptr, 0);
}

cudaError_t Launch(const void* kernel, void** arguments, cudaStream_t stream) {
  LoadIfNew(kernel);
  const std::chrono::nanoseconds duration(
      kernel == sleep_kernel ? *static_cast<int64_t*>(arguments[0]) / kCyclesPerNanosecond : 0);
  StandInLaunch(stream, [duration, end = std::optional<Clock::time_point>()]() mutable {
    if (!end) end = Clock::now() + duration;
    return Clock::now() >= *end;
  });
  return cudaSuccess;
}

}  // namespace

void StandInWait(const std::function<bool()>& done) {
  while (!done()) sleeps ? usleep(1000) : sched_yield();
}

bool StandInCaptures(cudaStream_t stream) { return capture.streams.contains(stream); }

void StandInLaunch(cudaStream_t stream, std::function<bool()> step) {
  if (StandInCaptures(stream)) return capture.graph->steps.push_back(std::move(step));
  Gpu& gpu = TheGpu();
  StandInWait([&] {
    const std::lock_guard lock(gpu.mutex);
    if (gpu.streams[stream].size() >= kQueueDepth) return false;
    gpu.streams[stream].push_back(std::move(step));
    ++gpu.queued;
    return true;
  });
}

// NOLINTBEGIN(bugprone-reserved-identifier): CUDA's names.
extern "C" {

void standInHoldDriver() { held = true; }

cudaError_t cudaGetDeviceCount(int* count) { return Give(count, cuInit(0) == CUDA_SUCCESS ? kDevices : 0); }
cudaError_t cudaGetDevice(int* device) { return Give(device, current_device); }
cudaError_t cudaSetDevice(int device) { return Give(&current_device, device); }
cudaError_t cudaSetDeviceFlags(unsigned flags) {
  sleeps = (flags & cudaDeviceScheduleBlockingSync) != 0;
  return cudaSuccess;
}
cudaError_t cudaDriverGetVersion(int* version) { return Give(version, CUDART_VERSION); }
cudaError_t cudaGetLastError() { return cudaSuccess; }
cudaError_t cudaPeekAtLastError() { return cudaSuccess; }
cudaError_t cudaDeviceGetAttribute(int* value, cudaDeviceAttr, int) { return Give(value, 0); }
cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode*) { return cudaSuccess; }
cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int) {
  *properties = {};
  std::strncpy(properties->name, "Stand-in", sizeof properties->name);
  properties->major = 9;
  properties->totalGlobalMem = kMemory;
  properties->warpSize = properties->multiProcessorCount = 32;
  properties->maxThreadsPerBlock = properties->maxThreadsPerMultiProcessor = 1024;
  for (int axis = 0; axis < 3; ++axis) properties->maxGridSize[axis] = properties->maxThreadsDim[axis] = 1024;
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free, size_t* total) { return Give(free, *total = kMemory); }
cudaError_t cudaMalloc(void** memory, size_t size) { return Give(memory, std::aligned_alloc(512, size)); }
cudaError_t cudaHostAlloc(void** memory, size_t size, unsigned) { return Give(memory, std::malloc(size)); }
cudaError_t cudaFree(void* memory) {
  if (memory != nullptr) Drain();
  std::free(memory);
  return cudaSuccess;
}
cudaError_t cudaFreeHost(void* memory) { return cudaFree(memory); }
cudaError_t cudaPointerGetAttributes(cudaPointerAttributes* attributes, const void*) {
  return Give(attributes, cudaPointerAttributes{});
}
cudaError_t cudaMemsetAsync(void* memory, int value, size_t size, cudaStream_t stream) {
  StandInLaunch(stream, [=] { return std::memset(memory, value, size) != nullptr; });
  return cudaSuccess;
}
cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  const std::string staged(static_cast<const char*>(from), kind == cudaMemcpyHostToDevice ? size : 0);
  StandInLaunch(stream, [=] { return std::memmove(to, staged.empty() ? from : staged.data(), size) != nullptr; });
  return kind == cudaMemcpyDeviceToHost ? Await(Mark(stream)) : cudaSuccess;  // As for memory that is not pinned.
}
cudaError_t cudaMemcpy(void* to, const void* from, size_t size, cudaMemcpyKind kind) {
  cudaMemcpyAsync(to, from, size, kind, nullptr);
  return Await(Mark(nullptr));
}

cudaError_t cudaDeviceGetStreamPriorityRange(int* least, int* greatest) { return Give(greatest, (*least = 0) - 1); }
cudaError_t cudaStreamCreate(cudaStream_t* stream) { return Give(stream, std::malloc(16)); }
cudaError_t cudaStreamCreateWithPriority(cudaStream_t* stream, unsigned, int) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned) { return cudaStreamCreate(stream); }
cudaError_t cudaStreamDestroy(cudaStream_t) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return Await(Mark(stream)); }
cudaError_t cudaDeviceSynchronize() { return Drain(); }
cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned) {
  if (event->captured && capture.graph != nullptr) capture.streams.insert(stream);
  StandInLaunch(stream, [reached = event->reached] { return reached->load(); });
  return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t* event) { return Give(event, new CUevent_st); }
cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned) { return cudaEventCreate(event); }
cudaError_t cudaEventDestroy(cudaEvent_t event) {
  delete event;
  return cudaSuccess;
}
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  event->captured = StandInCaptures(stream);
  return Give(&event->reached, Mark(stream));
}
cudaError_t cudaEventRecordWithFlags(cudaEvent_t event, cudaStream_t stream, unsigned) {
  return cudaEventRecord(event, stream);
}
cudaError_t cudaEventQuery(cudaEvent_t event) {
  const std::lock_guard lock(context_lock);
  return *event->reached ? cudaSuccess : cudaErrorNotReady;
}
cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t, cudaEvent_t) { return Give(milliseconds, 1); }
cudaError_t cudaEventSynchronize(cudaEvent_t event) { return Await(Flag(event->reached)); }

void __cudaRegisterFunction(void**, const char* kernel, char*, const char* name, int, uint3*, uint3*, dim3*, dim3*,
                            int*) {
  if (std::strstr(name, "spin_kernel") != nullptr) sleep_kernel = kernel;
}
cudaError_t cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  return Launch(kernel, arguments, stream);
}
cudaError_t __cudaGetKernel(const void** kernel, const void* function) { return Give(kernel, function); }
cudaError_t __cudaLaunchKernel(const void* kernel, dim3, dim3, void** arguments, size_t, cudaStream_t stream) {
  return Launch(kernel, arguments, stream);
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode) {
  return Give(&capture, Capture{new CUgraph_st, {stream}});
}
cudaError_t cudaStreamEndCapture(cudaStream_t, cudaGraph_t* graph) {
  return Give(graph, std::exchange(capture, {}).graph);
}
cudaError_t cudaStreamIsCapturing(cudaStream_t stream, cudaStreamCaptureStatus* status) {
  return Give(status, StandInCaptures(stream));
}
cudaError_t cudaStreamGetCaptureInfo(cudaStream_t stream, cudaStreamCaptureStatus* status, unsigned long long* id,
                                     cudaGraph_t* graph, const cudaGraphNode_t**,
#if CUDART_VERSION >= 13000
                                     const cudaGraphEdgeData**,
#endif
                                     size_t* dependencies) {
  Give(id, reinterpret_cast<uintptr_t>(capture.graph));
  Give(graph, capture.graph);
  Give(dependencies, 0);
  return cudaStreamIsCapturing(stream, status);
}
cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t*, size_t* count) {
  return Give(count, graph->steps.size());
}
cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t* instance, cudaGraph_t graph, unsigned long long) {
  return Give(instance, new CUgraphExec_st{*graph});
}
cudaError_t cudaGraphLaunch(cudaGraphExec_t graph, cudaStream_t stream) {
  StandInLaunch(stream, [launch = *graph, next = size_t{0}]() mutable {
    while (next < launch.steps.size() && launch.steps[next]()) ++next;
    return next == launch.steps.size();
  });
  return cudaSuccess;
}
cudaError_t cudaGraphDestroy(cudaGraph_t graph) {
  delete graph;
  return cudaSuccess;
}
cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance) {
  delete instance;
  return cudaSuccess;
}
cudaError_t cudaUserObjectCreate(cudaUserObject_t* object, void* data, cudaHostFn_t destroy, unsigned, unsigned) {
  return Give(object, new CUuserObject_st{{data, destroy}});
}
// Its callers always hand over their one reference.
cudaError_t cudaGraphRetainUserObject(cudaGraph_t graph, cudaUserObject_t object, unsigned, unsigned) {
  graph->objects.push_back(std::unique_ptr<CUuserObject_st>(object)->owned);
  return cudaSuccess;
}

CUresult cuInit(unsigned) {
  while (held) pause();
  return CUDA_SUCCESS;
}
// It holds the context's lock until the GPU has drained, as in meta-pytorch/torchcomms#2334.
CUresult cuLibraryLoadData(CUlibrary*, const void*, CUjit_option*, void**, unsigned, CUlibraryOption*, void**,
                           unsigned) {
  const std::lock_guard lock(context_lock);
  Drain();
  return CUDA_SUCCESS;
}

CUresult cuDriverGetVersion(int* version) {
  *version = CUDA_VERSION;
  return CUDA_SUCCESS;
}
CUresult cuDevicePrimaryCtxGetState(CUdevice, unsigned* flags, int* active) {
  *flags = 0;
  *active = 1;
  return CUDA_SUCCESS;
}
CUresult cuCtxGetCurrent(CUcontext* context) {
  *context = reinterpret_cast<CUcontext>(&TheGpu());
  return CUDA_SUCCESS;
}

}  // extern "C"
// NOLINTEND(bugprone-reserved-identifier)

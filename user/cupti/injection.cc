// The library that the CUDA driver loads from CUDA_INJECTION64_PATH. Whatever goes wrong, the job runs on.
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <utility>

#include "cupti/bookkeeper.h"

extern "C" {
[[gnu::visibility("default")]] torchbpf::KernelLedger torchbpf_kernel_ledger;
}

namespace torchbpf {
namespace {

// CUPTI holds back a buffer until all kernels in it have ended. So each has room for one record only, or the kernel
// that does not end would hide the ends of those before it.
constexpr size_t kBufferSize = 2 * sizeof(CUpti_ActivityKernel4) + 64;
constexpr int kMaxBuffers = 1 << 15;
constexpr useconds_t kFlushInterval = 250'000;

struct Cupti {
  decltype(&cuptiSubscribe) subscribe;
  decltype(&cuptiUnsubscribe) unsubscribe;
  decltype(&cuptiEnableCallback) enable_callback;
  decltype(&cuptiActivityRegisterCallbacks) register_buffers;
  decltype(&cuptiActivityEnable) enable_activity;
  decltype(&cuptiActivityGetNextRecord) next_record;
  decltype(&cuptiActivityFlushAll) flush;
  decltype(&cuptiGetResultString) result_string;
};

Cupti cupti;
Bookkeeper bookkeeper(torchbpf_kernel_ledger);  // Its destructor does nothing, so callbacks may outlive main.
std::atomic<int> buffers_out = 0;
std::mutex flushing;
bool exiting = false;
pid_t owner = 0;

// Without one, or with the toolkit's stub, CUPTI 13.2 recurses until its stack overflows.
bool HasDriver() {
  void* driver = dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
  void* get_version = driver != nullptr ? dlsym(driver, "cuDriverGetVersion") : nullptr;
  int version = 0;
  return get_version != nullptr &&
         reinterpret_cast<decltype(&cuDriverGetVersion)>(get_version)(&version) == CUDA_SUCCESS;
}

// The copy that the job has loaded, if it has one: two in a process do not work.
bool FindCupti() {
  void* library = RTLD_DEFAULT;
  bool found = dlsym(library, "cuptiSubscribe") != nullptr;
  for (const int mode : {RTLD_LAZY | RTLD_NOLOAD, RTLD_LAZY}) {
    for (const char* name : {"libcupti.so.13", "libcupti.so.12", "libcupti.so"}) {
      if (!found) found = (library = dlopen(name, mode)) != nullptr;
    }
  }
  const auto load = [&]<typename Function>(const char* name, Function& function) {
    return (function = reinterpret_cast<Function>(dlsym(library, name))) != nullptr;
  };
  return found && load("cuptiSubscribe", cupti.subscribe) && load("cuptiUnsubscribe", cupti.unsubscribe) &&
         load("cuptiEnableCallback", cupti.enable_callback) &&
         load("cuptiActivityRegisterCallbacks", cupti.register_buffers) &&
         load("cuptiActivityEnable", cupti.enable_activity) && load("cuptiActivityGetNextRecord", cupti.next_record) &&
         load("cuptiActivityFlushAll", cupti.flush) && load("cuptiGetResultString", cupti.result_string);
}

void CUPTIAPI OnCallback(void* /*user*/, CUpti_CallbackDomain domain, CUpti_CallbackId id, const void* data) {
  if (domain == CUPTI_CB_DOMAIN_DRIVER_API) bookkeeper.OnCallback(id, *static_cast<const CUpti_CallbackData*>(data));
}

void CUPTIAPI OnBufferWanted(uint8_t** buffer, size_t* size, size_t* max_records) {
  *buffer = buffers_out < kMaxBuffers ? static_cast<uint8_t*>(std::malloc(kBufferSize)) : nullptr;
  *size = *buffer != nullptr ? kBufferSize : 0;
  *max_records = 1;
  buffers_out += static_cast<int>(*buffer != nullptr);
}

void CUPTIAPI OnBufferDone(CUcontext /*context*/, uint32_t /*stream*/, uint8_t* buffer, size_t /*size*/, size_t used) {
  for (CUpti_Activity* record = nullptr; used > 0 && cupti.next_record(buffer, used, &record) == CUPTI_SUCCESS;) {
    bookkeeper.OnRecord(*record);
  }
  buffers_out -= static_cast<int>(buffer != nullptr);
  std::free(buffer);
}

void* Flush(void* /*unused*/) {
  for (;; usleep(kFlushInterval)) {
    const std::lock_guard lock(flushing);
    if (exiting) return nullptr;
    cupti.flush(0);
  }
}

void StopFlushing() {
  if (getpid() != owner) return;  // A forked child has no such thread, and may have inherited the lock taken.
  const std::lock_guard lock(flushing);
  exiting = true;
}

// The thread takes none of the job's signals.
bool StartFlushing() {
  sigset_t all;
  sigset_t before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);
  pthread_t thread{};
  const bool started = std::atexit(StopFlushing) == 0 && pthread_create(&thread, nullptr, Flush, nullptr) == 0;
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  return started && pthread_detach(thread) == 0;
}

void Refuse(const char* why, const char* detail = "") {
  std::snprintf(torchbpf_kernel_ledger.refusal.data(), torchbpf_kernel_ledger.refusal.size(), "%s%s", why, detail);
}

void Start() {
  if (std::exchange(owner, getpid()) != 0) return;
  if (!HasDriver()) return Refuse("the job has loaded no CUDA driver");
  if (!FindCupti()) return Refuse("libcupti.so is not on the job's library path");
  CUpti_SubscriberHandle subscriber = nullptr;
  CUptiResult result = cupti.subscribe(&subscriber, OnCallback, nullptr);
  const bool subscribed = result == CUPTI_SUCCESS;
  const auto enable = [&](const auto& callbacks) {
    for (const CUpti_CallbackId id : callbacks) {
      if (result == CUPTI_SUCCESS) result = cupti.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
    }
  };
  enable(kLaunchCallbacks);
  enable(kBeginCaptureCallbacks);
  enable(kEndCaptureCallbacks);
  for (const CUpti_CallbackId id : kBeginInnerCaptureCallbacks) {
    if (subscribed) cupti.enable_callback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, id);
  }
  if (result == CUPTI_SUCCESS) result = cupti.register_buffers(OnBufferWanted, OnBufferDone);
  if (result == CUPTI_SUCCESS) result = cupti.enable_activity(CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL);
  if (result == CUPTI_SUCCESS && cupti.enable_activity(CUPTI_ACTIVITY_KIND_GRAPH_TRACE) == CUPTI_SUCCESS) {
    enable(kGraphLaunchCallbacks);
  }
  if (result == CUPTI_SUCCESS && !StartFlushing()) result = CUPTI_ERROR_OUT_OF_MEMORY;
  if (result == CUPTI_SUCCESS) {
    torchbpf_kernel_ledger.recording = 1;
    return;
  }
  if (subscribed) cupti.unsubscribe(subscriber);
  const char* name = "an unknown error";
  cupti.result_string(result, &name);
  Refuse(result == CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED
             ? "a profiler, such as PyTorch's, already uses CUPTI: "
             : "CUPTI refused: ",
         name);
}

}  // namespace
}  // namespace torchbpf

extern "C" [[gnu::visibility("default")]] int InitializeInjection() {
  torchbpf::Start();
  return 1;
}

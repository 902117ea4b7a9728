// A job that plays the parts of the driver and of CUPTI towards the library in CUDA_INJECTION64_PATH. One of its
// kernels ends and the next does not. With an argument, a profiler already holds the subscription.
#include <cupti.h>
#include <dlfcn.h>

#include <atomic>
#include <cstdlib>
#include <cstring>

#include "stand_in.h"

namespace {

bool taken = false;
CUpti_CallbackFunc callback = nullptr;
CUpti_BuffersCallbackRequestFunc request = nullptr;
CUpti_BuffersCallbackCompleteFunc complete = nullptr;
std::atomic<uint32_t> ended = 0;

void Launch(const char* name, uint32_t correlation) {
  const cuLaunchKernel_params parameters{};
  CUpti_CallbackData data{};
  data.functionParams = &parameters;
  data.symbolName = name;
  data.correlationId = correlation;
  if (callback != nullptr) callback(nullptr, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuLaunchKernel, &data);
}

}  // namespace

CUptiResult cuptiSubscribe(CUpti_SubscriberHandle*, CUpti_CallbackFunc function, void*) {
  if (taken) return CUPTI_ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED;
  callback = function;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiUnsubscribe(CUpti_SubscriberHandle) { return CUPTI_SUCCESS; }
CUptiResult cuptiEnableCallback(uint32_t, CUpti_SubscriberHandle, CUpti_CallbackDomain, CUpti_CallbackId) {
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityEnable(CUpti_ActivityKind) { return CUPTI_SUCCESS; }
CUptiResult cuptiGetResultString(CUptiResult, const char**) { return CUPTI_ERROR_NOT_SUPPORTED; }
CUptiResult cuptiActivityRegisterCallbacks(CUpti_BuffersCallbackRequestFunc wanted,
                                           CUpti_BuffersCallbackCompleteFunc done) {
  request = wanted;
  complete = done;
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityGetNextRecord(uint8_t* buffer, size_t, CUpti_Activity** record) {
  if (*record != nullptr) return CUPTI_ERROR_MAX_LIMIT_REACHED;
  *record = reinterpret_cast<CUpti_Activity*>(buffer);
  return CUPTI_SUCCESS;
}
CUptiResult cuptiActivityFlushAll(uint32_t) {
  CUpti_ActivityKernel9 record{};
  record.kind = CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL;
  record.end = record.correlationId = ended.exchange(0);
  if (record.end == 0) return CUPTI_SUCCESS;
  uint8_t* buffer = nullptr;
  size_t size = 0;
  size_t records = 0;
  request(&buffer, &size, &records);
  if (size < sizeof record) std::abort();
  std::memcpy(buffer, &record, sizeof record);
  complete(nullptr, 0, buffer, size, sizeof record);
  return CUPTI_SUCCESS;
}

int main(int count, char**) {
  taken = count > 1;
  const char* path = std::getenv("CUDA_INJECTION64_PATH");
  void* initialize = path != nullptr ? dlsym(dlopen(path, RTLD_NOW), "InitializeInjection") : nullptr;
  if (initialize == nullptr || reinterpret_cast<int (*)()>(initialize)() != 1) return 1;
  Launch("_Z6warmupv", 1);
  Launch("_Z13spin_for_everPf", 2);
  Launch("_Z6queuedv", 3);
  ended = 1;
  StandInLaunch(nullptr, [] { return false; });
  return cudaDeviceSynchronize();
}

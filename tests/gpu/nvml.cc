// A stand-in for NVML: eight GPUs on PCIe, without NVLink. A handle is a GPU's index plus one.
#include <cstdint>

#include "stand_in.h"

namespace {

constexpr int kNotSupported = 3;

}  // namespace

extern "C" {

int nvmlInit() { return 0; }
int nvmlInit_v2() { return 0; }
int nvmlShutdown() { return 0; }
const char* nvmlErrorString() { return "not supported by the stand-in"; }

int nvmlDeviceGetCount_v2(unsigned* count) { return Give(count, kDevices); }
int nvmlDeviceGetHandleByIndex(unsigned index, uintptr_t* device) { return Give(device, index + 1); }
int nvmlDeviceGetHandleByPciBusId(const char* id, uintptr_t* device) { return Give(device, IndexAtBusId(id) + 1); }
int nvmlDeviceGetIndex(uintptr_t device, unsigned* index) { return Give(index, device - 1); }
int nvmlDeviceGetCudaComputeCapability(uintptr_t, int* major, int* minor) {
  Give(major, 9);
  return Give(minor, 0);
}
int nvmlDeviceGetP2PStatus(uintptr_t, uintptr_t, int, int* status) { return Give(status, 0); }
int nvmlDeviceGetCurrPcieLinkGeneration(uintptr_t, unsigned* generation) { return Give(generation, 4); }
int nvmlDeviceGetCurrPcieLinkWidth(uintptr_t, unsigned* width) { return Give(width, 16); }

// NCCL calls these without asking whether they exist.
int nvmlDeviceGetNvLinkState() { return kNotSupported; }
int nvmlDeviceGetNvLinkCapability() { return kNotSupported; }
int nvmlDeviceGetFieldValues() { return kNotSupported; }
int nvmlDeviceGetPciInfo_v3() { return kNotSupported; }
int nvmlDeviceGetPciInfoExt() { return kNotSupported; }
int nvmlDeviceGetPcieLinkMaxSpeed() { return kNotSupported; }

}  // extern "C"

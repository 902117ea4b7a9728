// Lets the real libnccl run on the stand-in. NCCL has CUDA's runtime linked in, so the start of each of those functions
// is overwritten, in memory, with a jump to here. It asks that runtime for the driver's functions.
#include <cuda.h>
#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <mutex>
#include <utility>
#include <vector>

#include "nccl_kernel.h"
#include "nccl_layout.h"
#include "stand_in.h"
#include "virtual_memory.h"

namespace {

constexpr size_t kMaxMissing = 1024;
constexpr const char* kError = "an error of the stand-in";

char* nccl = nullptr;  // Where it is loaded.
std::atomic<bool> hold_launch = false;

// nvidia-smi's number for the device.
int IndexOf(int device) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && std::strlen(visible) > size_t{2} * device ? visible[size_t{2} * device] - '0' : device;
}

int GetByBusId(int* device, const char* id) {
  for (*device = 0; *device < kDevices; ++*device) {
    if (IndexOf(*device) == IndexAtBusId(id)) return cudaSuccess;
  }
  return cudaErrorInvalidDevice;
}

int GetBusId(char* text, int size, int device) {
  std::snprintf(text, size, "0000:%02X:00.0", kFirstBus + IndexOf(device));
  return cudaSuccess;
}

int GetUuid(CUuuid* uuid, int device) { return Give(uuid, CUuuid{{static_cast<char>(1 + IndexOf(device))}}); }

int GetProperties(cudaDeviceProp* properties, int device) {
  cudaGetDeviceProperties(properties, device);
  return GetUuid(&properties->uuid, device);
}

int GetAttribute(int* value, int attribute) {
  const std::map<int, int> known = {{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, 9},
                                    {CU_DEVICE_ATTRIBUTE_VIRTUAL_ADDRESS_MANAGEMENT_SUPPORTED, 1},
                                    {CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 32},
                                    {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 << 10}};
  return Give(value, known.contains(attribute) ? known.at(attribute) : 0);
}

// NCCL copies from its stack with cudaMemcpyDefault, and relies on such memory being read before the call returns.
int Copy(void* to, const void* from, size_t size, cudaMemcpyKind kind, cudaStream_t stream) {
  return cudaMemcpyAsync(to, from, size, kind == cudaMemcpyDefault ? cudaMemcpyHostToDevice : kind, stream);
}

int Call(cudaStream_t stream, cudaHostFn_t function, void* data) {
  StandInLaunch(stream, [=] {
    function(data);
    return true;
  });
  return cudaSuccess;
}

// The arguments come as one buffer: CU_LAUNCH_PARAM_BUFFER_POINTER, it, CU_LAUNCH_PARAM_BUFFER_SIZE, its size.
int Launch(const CUlaunchConfig* config, CUfunction /*kernel*/, void** /*arguments*/, void** extra) {
  StandInWait([] { return !hold_launch; });
  const Extent ids = Named(NcclSymbols(), "ncclDevFuncRowToId");
  StandInLaunch(config->hStream, NcclKernel({static_cast<char*>(extra[1]), *static_cast<size_t*>(extra[3])},
                                            {reinterpret_cast<int*>(nccl + ids.start), ids.size / sizeof(int)}));
  return cudaSuccess;
}

void* Replacement(const std::string& name);

int GetEntryPoint(const char* name, void** function, int* status) {
  *function = Replacement(name);
  return Give(status, 0);
}

// What cuda.cc lacks, or does otherwise for PyTorch. Each takes only the first arguments, as far as it needs them.
Functions FunctionsForNccl() {
  Functions functions = VirtualMemoryFunctions();
  const auto add = [&](std::initializer_list<const char*> names, auto function) {
    for (const char* name : names) functions[name] = Entry(function);
  };
  add({"cudaDeviceEnablePeerAccess", "cudaDeviceSetLimit", "cudaFuncSetAttribute", "cudaHostRegister",
       "cudaHostUnregister", "cudaMemPoolSetAttribute", "cudaMemPoolDestroy", "cudaStreamUpdateCaptureDependencies",
       "cudaStreamUpdateCaptureDependencies_v2", "cudaGraphAddDependencies", "cuCtxSetCurrent", "cuMemSetAccess"},
      [] { return 0; });
  add({"cudaMemPoolCreate", "cudaGraphAddEventRecordNode"}, [](void** handle) { return Give(handle, nccl); });
  add({"cudaGetFuncBySymbol", "cudaHostGetDevicePointer"}, [](void** same, void* given) { return Give(same, given); });
  add({"cudaGetDriverEntryPoint"},
      [](const char* name, void** found, uint64_t, int* status) { return GetEntryPoint(name, found, status); });
  add({"cudaGetDriverEntryPointByVersion"}, [](const char* name, void** found, unsigned, uint64_t, int* status) {
    return GetEntryPoint(name, found, status);
  });
  add({"cudaGetErrorString"}, [] { return kError; });
  add({"cuGetErrorString"}, [](int, const char** text) { return Give(text, kError); });
  add({"cudaRuntimeGetVersion"}, cudaDriverGetVersion);
  add({"cudaDeviceGetAttribute", "cuDeviceGetAttribute"}, GetAttribute);
  add({"cudaGetDeviceProperties", "cudaGetDeviceProperties_v2"}, GetProperties);
  add({"cuDeviceGet"}, [](int* device, int ordinal) { return Give(device, ordinal); });
  add({"cuDeviceGetCount"}, cudaGetDeviceCount);
  add({"cuDeviceGetUuid"}, GetUuid);
  add({"cuCtxGetDevice"}, cudaGetDevice);
  add({"cudaDeviceGetPCIBusId"}, GetBusId);
  add({"cudaDeviceGetByPCIBusId"}, GetByBusId);
  add({"cudaDeviceCanAccessPeer"}, [](int* can) { return Give(can, 1); });
  // The struct grows with CUDA's releases, and NCCL's may be older than our headers. These are what it reads.
  add({"cudaFuncGetAttributes"}, [](cudaFuncAttributes* attributes) {
    attributes->sharedSizeBytes = attributes->localSizeBytes = 0;
    return 0;
  });
  add({"cudaHostAlloc"}, [](void** memory, size_t size) { return posix_memalign(memory, getpagesize(), size); });
  add({"cudaMallocAsync", "cudaMallocFromPoolAsync"}, cudaMalloc);
  add({"cudaFreeAsync"}, [](void* memory, cudaStream_t stream) { return Call(stream, std::free, memory); });
  add({"cudaMemcpyAsync"}, Copy);
  add({"cudaMemset"}, [](char* memory, int value, size_t size) {
    std::memset(memory, value, size);
    return 0;
  });
  add({"cudaStreamGetId"}, [](uintptr_t stream, uint64_t* id) { return Give(id, stream); });
  add({"cudaLaunchHostFunc"}, Call);
  add({"cuLaunchKernelEx"}, Launch);
  return functions;
}

// A function that is missing says which it is, if NCCL ever calls it. That takes one copy for each name.
std::array<std::array<char, 80>, kMaxMissing> missing_names;

template <size_t kIndex>
int Missing() {
  std::fprintf(stderr, "stand-in: NCCL called %s, which is missing\n", missing_names[kIndex].data());
  return cudaErrorNotSupported;
}

template <size_t... kIndices>
constexpr auto AllMissing(std::index_sequence<kIndices...> /*indices*/) {
  return std::array<int (*)(), kMaxMissing>{Missing<kIndices>...};
}

void* Replacement(const std::string& name) {
  static const auto& functions = *new Functions(FunctionsForNccl());
  static void* const self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
  static std::atomic<size_t> missing = 0;
  if (functions.contains(name)) return functions.at(name);
  if (void* common = dlsym(self, name.c_str())) return common;
  const size_t index = missing++;
  name.copy(missing_names.at(index).data(), missing_names[0].size() - 1);
  return Entry(AllMissing(std::make_index_sequence<kMaxMissing>()).at(index));
}

void Redirect(const Extent& function) {
  constexpr std::string_view kLoad = "\x49\xbb";      // movabs r11
  constexpr std::string_view kJump = "\x41\xff\xe3";  // jmp r11
  const void* target = Replacement(std::string(function.name));
  const std::string code = std::string(kLoad).append(reinterpret_cast<const char*>(&target), sizeof target) += kJump;
  if (function.size < code.size()) return;
  char* start = nccl + function.start;
  const size_t into_page = function.start % getpagesize();
  mprotect(start - into_page, into_page + code.size(), PROT_READ | PROT_WRITE | PROT_EXEC);
  code.copy(start, code.size());
  mprotect(start - into_page, into_page + code.size(), PROT_READ | PROT_EXEC);
  __builtin___clear_cache(start, start + code.size());
}

[[gnu::constructor]] void Start() {
  Dl_info library{};
  if (dladdr(dlsym(RTLD_DEFAULT, "ncclGetVersion"), &library) == 0) return;
  nccl = static_cast<char*>(library.dli_fbase);
  for (const Extent& symbol : NcclSymbols()) {
    if (!symbol.name.starts_with("nccl")) Redirect(symbol);
  }
  // All that nccl_kernel.cc can play.
  setenv("NCCL_ALGO", "Ring", /*replace=*/0);
  setenv("NCCL_PROTO", "Simple", /*replace=*/0);
  setenv("NCCL_ALLGATHERV_ENABLE", "0", /*replace=*/0);
  setenv("NCCL_P2P_LL_THRESHOLD", "0", /*replace=*/0);
}

std::vector<uint8_t*> NcclOperations() {
  std::vector<uint8_t*> operations;
  for (const char* name : {"ncclGroupStart", "ncclGroupEnd", "ncclAllReduce", "ncclReduce", "ncclBcast",
                           "ncclBroadcast", "ncclReduceScatter", "ncclAllGather", "ncclSend", "ncclRecv"}) {
    operations.push_back(static_cast<uint8_t*>(dlsym(RTLD_DEFAULT, name)));
  }
  return operations;
}

}  // namespace

void standInHoldNcclLaunches() { hold_launch = true; }

void standInAwaitProbes() {
  constexpr uint8_t kBreakpoint = 0xcc;
  const char* traced = std::getenv("HANG_TRACED");
  if (traced == nullptr || std::strcmp(traced, "1") != 0) return;
  for (const volatile uint8_t* code : NcclOperations()) {
    while (*code != kBreakpoint) usleep(10'000);
  }
}

// A breakpoint lives in a private copy of its page. Without the copy, the page is the file's again.
void standInDropInheritedProbes() {
  const size_t page = getpagesize();
  for (uint8_t* code : NcclOperations()) madvise(code - reinterpret_cast<uintptr_t>(code) % page, page, MADV_DONTNEED);
}

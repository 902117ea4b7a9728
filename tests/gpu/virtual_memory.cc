// CUDA's virtual memory, on memfd. With it NCCL connects at first use, as on real machines, and can use P2P.
#include "virtual_memory.h"

#include <cuda.h>
#include <sys/mman.h>
#include <unistd.h>

#include <mutex>

namespace {

constexpr size_t kGranularity = 2 << 20;

struct Allocation {
  int file;
  CUmemAllocationProp properties{};
  int references = 1;
};
struct Mapped {
  size_t size;
  Allocation* allocation;
};

std::mutex mutex;
std::map<char*, Mapped> mapped;

// The caller holds the mutex, for these two.
const std::pair<char* const, Mapped>* Containing(char* address) {
  const auto after = mapped.upper_bound(address);
  const auto* range = after != mapped.begin() ? &*std::prev(after) : nullptr;
  return range != nullptr && address < range->first + range->second.size ? range : nullptr;
}

void Drop(Allocation* allocation) {
  if (--allocation->references > 0) return;
  close(allocation->file);
  delete allocation;
}

CUresult Unless(bool failed) { return failed ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS; }

CUresult GetGranularity(size_t* size) {
  *size = kGranularity;
  return CUDA_SUCCESS;
}

CUresult Create(Allocation** allocation, off_t size, const CUmemAllocationProp* properties) {
  *allocation = new Allocation{memfd_create("gpu", MFD_CLOEXEC), *properties};
  return Unless(ftruncate((*allocation)->file, size) != 0);
}

CUresult Release(Allocation* allocation) {
  const std::lock_guard lock(mutex);
  Drop(allocation);
  return CUDA_SUCCESS;
}

CUresult Reserve(void** address, size_t size) {
  *address = mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  return Unless(*address == MAP_FAILED);
}

CUresult Map(char* address, size_t size, off_t offset, Allocation* allocation) {
  const std::lock_guard lock(mutex);
  ++allocation->references;
  mapped[address] = {size, allocation};
  return Unless(mmap(address, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, allocation->file, offset) ==
                MAP_FAILED);
}

CUresult Unmap(char* address, size_t size) {
  const std::lock_guard lock(mutex);
  if (const auto range = mapped.extract(address)) Drop(range.mapped().allocation);
  return Unless(mmap(address, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED);
}

CUresult Export(int* file, const Allocation* allocation) {
  *file = dup(allocation->file);
  return Unless(*file < 0);
}

CUresult Import(Allocation** allocation, intptr_t file) {
  *allocation = new Allocation{dup(static_cast<int>(file))};
  return CUDA_SUCCESS;
}

CUresult Retain(Allocation** allocation, char* address) {
  const std::lock_guard lock(mutex);
  const auto* range = Containing(address);
  if (range != nullptr) ++(*allocation = range->second.allocation)->references;
  return Unless(range == nullptr);
}

CUresult GetProperties(CUmemAllocationProp* properties, const Allocation* allocation) {
  *properties = allocation->properties;
  return CUDA_SUCCESS;
}

CUresult GetRange(char** base, size_t* size, char* address) {
  const std::lock_guard lock(mutex);
  const auto* range = Containing(address);
  if (range == nullptr) return CUDA_ERROR_NOT_FOUND;
  if (base != nullptr) *base = range->first;
  if (size != nullptr) *size = range->second.size;
  return CUDA_SUCCESS;
}

}  // namespace

Functions VirtualMemoryFunctions() {
  return {{"cuMemGetAllocationGranularity", Entry(GetGranularity)},
          {"cuMemCreate", Entry(Create)},
          {"cuMemRelease", Entry(Release)},
          {"cuMemAddressReserve", Entry(Reserve)},
          {"cuMemAddressFree", Entry(munmap)},
          {"cuMemMap", Entry(Map)},
          {"cuMemUnmap", Entry(Unmap)},
          {"cuMemExportToShareableHandle", Entry(Export)},
          {"cuMemImportFromShareableHandle", Entry(Import)},
          {"cuMemRetainAllocationHandle", Entry(Retain)},
          {"cuMemGetAllocationPropertiesFromHandle", Entry(GetProperties)},
          {"cuMemGetAddressRange", Entry(GetRange)}};
}

#include "host/process_memory.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "host/procfs.h"
#include "host/timed_reads.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxCachedPages = 2048;
constexpr size_t kMaxCachedBytesOfAll = 32 << 20;

// An inspection goes over all processes several times, and their pages would add up. Only the thread that inspects
// comes here.
struct Caches {
  absl::flat_hash_set<ProcessMemory*> in_use;
  size_t pages = 0;

  static Caches& Get() {
    static Caches caches;
    return caches;
  }
};

ssize_t ReadRemote(int tid, Address address, void* into, size_t size) {
  const iovec local{into, size};
  const iovec remote{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  return process_vm_readv(tid, &local, 1, &remote, 1, 0);
}

}  // namespace

ProcessMemory::~ProcessMemory() { DropCache(); }

void ProcessMemory::DropCache() {
  Caches::Get().in_use.erase(this);
  Caches::Get().pages -= pages_.size();
  pages_.clear();
  page_map_ = {};
}

// False if reading the page could block.
bool ProcessMemory::BringIn(Address page) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  const Backing backing = backing_(page);
  if (backing == Backing::kLocal) return true;
  if (!page_map_) page_map_ = UniqueFd(open(ProcPath(tid_, "pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  if (!page_map_) return true;
  uint64_t entry = 0;
  if (pread(page_map_.get(), &entry, sizeof entry, static_cast<off_t>(page / getpagesize() * sizeof entry)) > 0 &&
      (entry & kPresentOrSwapped) != 0) {
    return true;
  }
  if (backing != Backing::kRemoteCode) return false;
  // The right to read is checked at the opening. Yama may grant it to us, as the job's ancestor, and not to our child.
  const UniqueFd memory(open(ProcPath(tid_, "mem").c_str(), O_RDONLY | O_CLOEXEC));
  const auto touch = [&](ReaderProcess& reader) {
    char byte = 0;
    const auto read_it = [&] { return pread(memory.get(), &byte, 1, static_cast<off_t>(page)) == 1; };
    if (read_it()) return true;
    const std::optional<TaskStatus> user = ReadStatus(tid_);
    return user && reader.Become(*user, ProcPath(tid_, "ns/user")) && read_it();
  };
  const std::string place = absl::StrCat("memory of ", tid_);
  return memory && ReaderProcess::Run({tid_, "a page of a library", place, /*essential=*/true, memory.get()}, touch);
}

bool ProcessMemory::ReadDirectly(Address address, void* into, size_t size) {
  for (Address page = address - address % kPageSize; backing_ && page < address + size; page += kPageSize) {
    if (!BringIn(page)) return false;
  }
  const ssize_t read = ReadRemote(tid_, address, into, size);
  if (read < 0 && errno == EPERM) denied_ = true;
  return read == static_cast<ssize_t>(size);
}

bool ProcessMemory::ReadBytes(Address address, void* into, size_t size) {
  if (address < kPageSize || address >= (1ULL << 56)) return false;
  if (size > 2 * kPageSize) return ReadDirectly(address, into, size);
  Caches& caches = Caches::Get();
  if (pages_.size() > kMaxCachedPages) DropCache();
  if (caches.pages * kPageSize > kMaxCachedBytesOfAll) {
    for (ProcessMemory* memory : std::exchange(caches.in_use, {})) memory->DropCache();
  }
  for (size_t done = 0; done < size;) {
    const Address at = address + done;
    const Address start = at - at % kPageSize;
    const auto [slot, is_new] = pages_.try_emplace(start);
    if (is_new) {
      caches.in_use.insert(this);
      ++caches.pages;
      slot->second = std::make_unique_for_overwrite<Page>();
      if (!ReadDirectly(start, slot->second->data(), kPageSize)) slot->second.reset();
    }
    if (!slot->second) return false;
    const size_t step = std::min(size - done, LeftInPage(at));
    std::memcpy(static_cast<char*>(into) + done, slot->second->data() + (at - start), step);
    done += step;
  }
  return true;
}

}  // namespace torchbpf

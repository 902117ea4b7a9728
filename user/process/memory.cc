#include "process/memory.h"

#include <fcntl.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <cstring>

#include "absl/strings/str_cat.h"
#include "process/patient_reads.h"
#include "process/procfs.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxCachedPages = 2048;

size_t LeftInPage(Address address) { return ProcessMemory::kPageSize - address % ProcessMemory::kPageSize; }

ssize_t ReadRemote(int tid, Address address, void* into, size_t size) {
  const iovec local{into, size};
  const iovec remote{reinterpret_cast<void*>(address), size};  // NOLINT(performance-no-int-to-ptr)
  return process_vm_readv(tid, &local, 1, &remote, 1, 0);
}

}  // namespace

std::vector<uint64_t> Memory::Words(Address address, size_t count) {
  std::vector<uint64_t> words(count);
  size_t done = 0;
  while (done < count) {
    const Address next = address + 8 * done;
    const size_t step = std::min(count - done, std::max<size_t>(LeftInPage(next) / 8, 1));
    if (!ReadBytes(next, &words[done], 8 * step)) break;
    done += step;
  }
  words.resize(done);
  return words;
}

std::optional<std::string> Memory::CString(Address address, size_t limit) {
  std::string text;
  while (text.size() < limit) {
    std::array<char, 64> chunk{};
    const size_t size = std::min(chunk.size(), LeftInPage(address + text.size()));
    if (!ReadBytes(address + text.size(), chunk.data(), size)) break;
    const size_t length = strnlen(chunk.data(), size);
    text.append(chunk.data(), length);
    if (length < size) return text;
  }
  return std::nullopt;
}

bool MemoryThen::ReadBytes(Address address, void* into, size_t size) {
  if (const auto word = words_.find(address); word != words_.end() && size <= sizeof(uint64_t)) {
    std::memcpy(into, &word->second, size);
  } else if (size > 0 && size <= stack_.size() && address - stack_address_ <= stack_.size() - size) {
    std::memcpy(into, stack_.data() + (address - stack_address_), size);
  } else {
    return now_.ReadBytes(address, into, size);
  }
  return true;
}

// False if reading the page could block.
bool ProcessMemory::BringIn(Address page) {
  constexpr uint64_t kPresentOrSwapped = uint64_t{3} << 62;
  const Backing backing = backing_(page);
  if (backing == Backing::kLocal) return true;
  if (!page_map_) page_map_ = UniqueFd(open(ProcPath(tid_, "pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  if (!page_map_) return true;
  uint64_t entry = 0;
  if (pread(page_map_.get(), &entry, sizeof entry, static_cast<off_t>(page / kPageSize * sizeof entry)) > 0 &&
      (entry & kPresentOrSwapped) != 0) {
    return true;
  }
  const auto touch = [&](Courier& /*courier*/) {
    char byte = 0;
    return ReadRemote(tid_, page, &byte, 1) == 1;
  };
  return backing == Backing::kRemoteCode &&
         Courier::Send({tid_, "a page of a library", absl::StrCat("memory of ", tid_), /*essential=*/true}, touch);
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
  if (pages_.size() > kMaxCachedPages) pages_.clear();
  for (size_t done = 0; done < size;) {
    const Address at = address + done;
    const Address start = at - at % kPageSize;
    const auto [slot, is_new] = pages_.try_emplace(start);
    if (is_new) {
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

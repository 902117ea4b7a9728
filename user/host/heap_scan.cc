#include "host/heap_scan.h"

#include <fcntl.h>

#include <algorithm>

#include "host/process_memory.h"

namespace torchbpf {
namespace {

const size_t kPage = getpagesize();
constexpr size_t kChunkPages = 256;
constexpr size_t kMaxChunks = 1 << 16;  // Reserved address space costs time even when it is empty.
constexpr size_t kMaxHits = 4096;
constexpr uint64_t kPresent = uint64_t{1} << 63;

}  // namespace

std::vector<Address> ScanHeap(int tid, const std::vector<Mapping>& mappings, const std::vector<uint64_t>& words,
                              size_t limit) {
  std::vector<const Mapping*> heap;
  for (const Mapping& mapping : mappings) {
    if (mapping.writable && !mapping.shared && mapping.inode == 0) heap.push_back(&mapping);
  }
  std::ranges::stable_sort(heap, {}, [](const Mapping* mapping) { return mapping->end - mapping->start; });

  const UniqueFd page_map(open(ProcPath(tid, "pagemap").c_str(), O_RDONLY | O_CLOEXEC));
  ProcessMemory memory(tid);
  std::vector<Address> hits;
  std::vector<uint64_t> buffer(kChunkPages * kPage / 8);
  size_t chunks = 0;
  for (const Mapping* mapping : heap) {
    for (Address chunk = mapping->start; chunk < mapping->end; chunk += kChunkPages * kPage) {
      std::array<uint64_t, kChunkPages> entries{};
      const size_t pages = std::min(kChunkPages, (mapping->end - chunk) / kPage);
      if (++chunks > kMaxChunks ||
          pread(page_map.get(), entries.data(), 8 * pages, static_cast<off_t>(chunk / kPage * 8)) < 0) {
        return hits;
      }
      for (size_t first = 0, end = 0; first < pages; first = end + 1) {
        for (end = first; end < pages && (entries.at(end) & kPresent) != 0;) ++end;
        const Address start = chunk + first * kPage;
        const size_t size = (end - first) * kPage;
        if (size > limit || hits.size() >= kMaxHits) return hits;
        limit -= size;
        if (size == 0 || !memory.ReadBytes(start, buffer.data(), size)) continue;
        const auto last = buffer.begin() + static_cast<ptrdiff_t>(size / 8);
        for (const uint64_t word : words) {
          for (auto hit = buffer.begin(); (hit = std::find(hit, last, word)) != last; ++hit) {
            hits.push_back(start + 8 * (hit - buffer.begin()));
          }
        }
      }
    }
  }
  return hits;
}

}  // namespace torchbpf

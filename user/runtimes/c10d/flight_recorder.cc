#include "runtimes/c10d/flight_recorder.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/text.h"
#include "runtimes/c10d/dtypes.h"
#include "target/std_types.h"

namespace torchbpf {
namespace {

// Function-local statics. Recent versions keep one recorder for each backend in a map.
constexpr std::array kRoots = {
    "_ZZN4c10d17getFlightRecorderERKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEEE8registry",
    "_ZZN4c10d14FlightRecorderIN3c105EventEE3getEvE8instance",
    "_ZZN4c10d14FlightRecorderIN3c104cuda9CUDAEventEE3getEvE8instance",
    "_ZZN4c10d14FlightRecorderIN2at4cuda9CUDAEventEE3getEvE8instance",
    "_ZZN4c10d14FlightRecorder3getEvE8instance",
    "_ZZN4c10d15NCCLTraceBuffer3getEvE8instance",
};
constexpr size_t kMaxSearched = 256;
constexpr size_t kNodeWords = 6;
constexpr int kInspectionsBetweenSearches = 8;
constexpr size_t kMaxCapacity = 1 << 24;
constexpr size_t kMaxRead = 4096;
constexpr size_t kNewest = 16;
constexpr size_t kLeastEntrySize = 200;
constexpr size_t kMostEntrySize = 1024;
constexpr uint32_t kMaxDimensions = 256;

struct Header {
  std::array<uint8_t, 8 + sizeof(pthread_mutex_t)> flags_and_mutex;
  Address begin;
  Address end;
  Address storage_end;
  uint64_t capacity;
  uint64_t next;
};

// An entry's fields, from the start of its profiling name, and from the end of that string.
constexpr int kCollectiveSequence = -24;
constexpr int kTransferSequence = -16;
constexpr int kTraceback = 0;
constexpr int kCreated = 32;
constexpr int kTimeout = 40;
constexpr int kIsTransfer = 48;
constexpr int kInputDimensions = 96;
constexpr int kInputDtypes = 144;
constexpr int kSizes = 240;
constexpr int kThread = 320;  // Older versions end here, with the flag that says that the work is over.

std::optional<Header> ReadHeader(Memory& memory, Address recorder) {
  const std::optional<Header> header = memory.Read<Header>(recorder);
  const bool valid = header && header->flags_and_mutex[0] == 1 && LooksLikePointer(header->begin) &&
                     header->begin < header->end && header->end <= header->storage_end && header->capacity > 0 &&
                     header->capacity <= kMaxCapacity && header->next < header->capacity;
  return valid ? header : std::nullopt;
}

// The first string such as "nccl:all_reduce". 0 if there is none.
size_t NameOffset(Memory& memory, Address entry) {
  for (size_t offset = 48; offset < kLeastEntrySize; offset += 8) {
    const std::optional<StdString> text = ReadStdString(memory, entry + offset);
    if (text && StartsWithAny(text->text, {"nccl", "gloo"}) && absl::StrContains(text->text, ':')) return offset;
  }
  return 0;
}

std::optional<std::vector<uint64_t>> ReadSmallVector(Memory& memory, Address address) {
  const auto counts = memory.Read<std::array<uint32_t, 2>>(address + 8);
  const Address data = memory.Follow(address);
  if (!counts || !LooksLikePointer(data) || (*counts)[0] > (*counts)[1]) return std::nullopt;
  return memory.Words(data, std::min((*counts)[0], kMaxDimensions));
}

std::optional<RecordedTensor> OnlyInput(Memory& memory, Address fields, const std::vector<uint64_t>& dimensions) {
  if (dimensions.size() != 1) return std::nullopt;
  std::optional<std::vector<uint64_t>> sizes = ReadSmallVector(memory, fields + kSizes);
  const std::optional<uint8_t> dtype = memory.Read<uint8_t>(memory.Follow(fields, kInputDtypes));
  if (!sizes || !dtype || sizes->size() < dimensions[0]) return std::nullopt;
  sizes->resize(dimensions[0]);
  return RecordedTensor{DtypeName(*dtype), *std::move(sizes)};
}

}  // namespace

void FlightRecorder::FindRings(const ProcessView& process) {
  std::vector<Address> nodes;
  for (const char* name : {"libtorch_cpu", "libtorch_cuda.so", "libtorch_hip.so"}) {
    const Module* library = process.space->ModuleNamed(name);
    for (const char* root : kRoots) {
      if (const std::optional<Address> address = library != nullptr ? library->FindVariable(root) : std::nullopt) {
        nodes.push_back(*address);
      }
    }
  }
  std::set<Address> seen;
  for (size_t i = 0; i < std::min(nodes.size(), kMaxSearched); ++i) {
    if (ReadHeader(*process.memory, nodes[i])) {
      rings_.try_emplace(nodes[i]);
      continue;
    }
    for (const Address word : process.memory->Words(nodes[i], kNodeWords)) {
      if (LooksLikePointer(word) && seen.insert(word).second) nodes.push_back(word);
    }
  }
}

std::optional<FlightRecorder::Slot> FlightRecorder::ReadSlot(Memory& memory, Address entry, const Ring& ring) {
  const Address anchor = entry + ring.name_offset;
  const std::optional<StdString> name = ReadStdString(memory, anchor);
  const auto dimensions = name ? ReadSmallVector(memory, name->end + kInputDimensions) : std::nullopt;
  const Address string_size = name ? name->end - anchor : 0;
  // A std::tuple keeps its first element last.
  const std::optional<StdString> group = ReadStdString(memory, anchor + kCollectiveSequence - string_size);
  if (!dimensions || !group) return std::nullopt;
  const Address fields = name->end;
  const auto number = [&](Address address, int bits) {
    return static_cast<int64_t>(memory.Follow(address) % (1ULL << bits));
  };
  const int64_t sequence =
      memory.Read<uint8_t>(fields + kIsTransfer) != 1 ? number(anchor + kCollectiveSequence, 48) : 0;
  Slot slot{RecordedCall(name->text, sequence, OnlyInput(memory, fields, *dimensions)), fields + kThread};
  slot.entry.id = memory.Follow(entry);
  slot.entry.address = entry;
  slot.entry.traceback = fields + kTraceback;
  slot.entry.inputs = dimensions->size();
  slot.entry.group = group->text;
  slot.entry.transfer = number(anchor + kTransferSequence, 48);
  slot.entry.created_ns = number(fields + kCreated, 62);
  slot.entry.timeout_ns = number(fields + kTimeout, 40) * kMillisecond;
  if (slot.retired + 8 < entry + ring.entry_size) {
    slot.entry.pthread = memory.Follow(slot.retired);
    slot.retired += 8 + string_size;
  }
  return slot.retired < entry + ring.entry_size ? std::optional(slot) : std::nullopt;
}

void FlightRecorder::Update(Memory& memory, Address recorder, bool whole, Ring& ring) {
  const std::optional<Header> header = ReadHeader(memory, recorder);
  if (!header) {
    ring = {};
    return;
  }
  // Nothing says how large an entry is. The ring has either been filled, or not gone round yet.
  const size_t bytes = header->end - header->begin;
  for (const size_t count : {header->capacity, header->next}) {
    const size_t size = count > 0 && bytes % count == 0 ? bytes / count : 0;
    if (ring.name_offset != 0 || size < kLeastEntrySize || size > kMostEntrySize || size % 8 != 0) continue;
    const size_t offset = NameOffset(memory, header->begin);
    if (offset == NameOffset(memory, header->end - size)) ring = {.entry_size = size, .name_offset = offset};
  }
  if (ring.name_offset == 0) return;
  const size_t count = bytes / ring.entry_size;
  const size_t depth = std::min(count, whole ? kMaxRead : kNewest);
  std::map<Address, Slot> slots;
  for (size_t back = 1; back <= depth; ++back) {
    const Address entry = header->begin + (header->next + count - back) % count * ring.entry_size;
    const auto known = ring.slots.find(entry);
    const bool same = known != ring.slots.end() && known->second.entry.id == memory.Follow(entry);
    // The job runs on, so a new entry may point into memory that was copied before the entry was written.
    std::optional<Slot> slot = same && known->second.settled ? std::nullopt : ReadSlot(memory, entry, ring);
    if (!slot && same) slot = std::move(known->second);
    if (!slot) continue;
    slot->settled = same;
    slot->entry.finished = memory.Read<uint8_t>(slot->retired) == 1;
    slots.emplace(entry, *std::move(slot));
  }
  ring.slots = std::move(slots);
}

std::vector<Recorded> FlightRecorder::Read(const ProcessView& process, absl::string_view backend, bool whole) {
  std::vector<Recorded> entries;
  for (const bool search : {false, true}) {
    if (!entries.empty() || (search && !whole && searches_++ % kInspectionsBetweenSearches != 0)) break;
    if (search) FindRings(process);
    for (auto& [address, ring] : rings_) {
      Update(*process.memory, address, whole, ring);
      for (const auto& [where, slot] : ring.slots) {
        if (slot.entry.backend == backend) entries.push_back(slot.entry);
      }
    }
  }
  std::ranges::stable_sort(entries, {}, &Recorded::id);
  SettleBatches(entries);
  return entries;
}

}  // namespace torchbpf

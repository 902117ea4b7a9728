#include "runtimes/nccl/process_groups.h"

#include <algorithm>

#include "base/rank_text.h"
#include "base/text.h"
#include "runtimes/c10d/stores.h"
#include "target/accessors.h"
#include "target/rtti.h"
#include "target/std_types.h"

namespace torchbpf::nccl {
namespace {

constexpr size_t kGroupWords = 256;
constexpr size_t kWrapperWords = 64;
constexpr size_t kOuterFrames = 8;
constexpr size_t kMaxFramesSearched = 24;
constexpr size_t kMaxMapNodes = 256;
constexpr size_t kMaxWorks = 4096;
constexpr int kMaxRanks = 1 << 20;
constexpr int kListPayload = 16;
constexpr absl::string_view kLegacyGroup = "N4c10d16ProcessGroupNCCLE";

// In a WorkNCCL, from its sequence number.
constexpr int kStartTime = -8;
constexpr int kTimeout = -24;
constexpr int kOldTimeout = -16;

struct WorkLayout {
  bool sought = false;
  uint64_t issued = 0;
  uint64_t sequence = 0;
  uint64_t type = 0;
};

bool InGroupCode(const NativeFrame& frame) {
  return absl::StartsWith(frame.library(), "libtorch") && absl::StartsWith(frame.function(), "c10d::") &&
         absl::StrContains(frame.function(), "ProcessGroupNCCL::");
}

std::optional<ProcessGroup> ReadGroup(const ProcessView& process, Rtti& rtti, Address address) {
  if (!rtti.IsA(address, kLegacyGroup) && !rtti.IsA(address, "N4c10d5nccl216ProcessGroupNCCLE")) return std::nullopt;
  Memory& memory = *process.memory;
  const std::vector<uint64_t> fields = memory.Words(address, kGroupWords);
  const auto store = std::ranges::find_if(fields, [&](Address field) { return rtti.IsA(field, "N4c10d5StoreE"); });
  if (store == fields.end()) return std::nullopt;
  // They follow the reference counts, which take one word or two. Up to 2.1, a sequence number lies between.
  const Module* library = TorchForGpus(process);
  const bool old = library != nullptr && library->Exported("_ZN4c10d16ProcessGroupNCCL15workCleanupLoopEv");
  for (const Address offset : old ? std::vector<Address>{88} : std::vector<Address>{16, 24}) {
    const auto [rank, size] = memory.Read<std::array<int32_t, 2>>(address + offset).value_or(std::array{0, 0});
    if (rank < 0 || rank >= size || size > kMaxRanks) {
      continue;
    }
    const Store base = ReadStore(process, rtti, *store);
    return ProcessGroup{address, base.GroupName(), base.id, rank, size};
  }
  return std::nullopt;
}

uint64_t OnlyLoad(const Module* library, absl::string_view accessor, size_t bytes) {
  const std::vector<uint64_t> loads =
      library != nullptr ? AccessesOf(library->binary->file(), accessor, bytes).loads : std::vector<uint64_t>();
  return loads.size() == 1 ? loads[0] : 0;
}

// By c10d::OpType.
CollectiveKind KindOfType(uint8_t type) {
  using enum CollectiveKind;
  static constexpr std::array kKinds = {kBroadcast, kAllReduce, kAllReduce, kReduce,        kAllGather,    kAllGather,
                                        kAllGather, kGather,    kScatter,   kReduceScatter, kAllToAll,     kAllToAll,
                                        kSend,      kRecv,      kRecv,      kBarrier,       kReduceScatter};
  return type < kKinds.size() ? kKinds.at(type) : kAny;
}

Work ReadWork(const ProcessView& process, Address address, const WorkLayout& layout, int64_t issued, Nanos now) {
  Memory& memory = *process.memory;
  Work work{{.kind = KindOfType(memory.Read<uint8_t>(address + layout.type).value_or(UINT8_MAX))}};
  Address sequence = address + layout.sequence;
  const auto field = [&](int offset) {
    return static_cast<int64_t>(memory.Follow(sequence, offset) % (uint64_t{1} << 60));
  };
  const auto timed = [&] {
    return field(kStartTime) > process.leader.process_start_ns && field(kStartTime) <= now + kSecond;
  };
  // 2.1 has no accessor for the number, which follows the time at which the work began.
  const bool old = layout.sequence == 0;
  while (old && sequence < address + 8 * kWrapperWords && !(timed() && field(0) <= issued)) sequence += 8;
  // A batch of sends and receives is one coalesced work, and says that it is one after its number.
  if (!old && work.operation.kind == CollectiveKind::kAny && memory.Read<uint8_t>(sequence + 8) == 1) {
    work.operation.kind = CollectiveKind::kRecv;
  }
  if (!IsTransfer(work.operation)) work.operation.sequence = old && !timed() ? issued : field(0);
  if (!timed()) return work;
  work.started_ns = std::min(field(kStartTime), now);
  const int64_t timeout = field(old ? kOldTimeout : kTimeout);
  work.timeout_ns = timeout < int64_t{1} << 40 ? timeout * kMillisecond : 0;
  return work;
}

}  // namespace

bool IsWatchdog(const ThreadView& thread) {
  const std::vector<NativeFrame>& frames = thread.native.frames;
  return std::any_of(frames.end() - static_cast<ptrdiff_t>(std::min(frames.size(), kOuterFrames)), frames.end(),
                     [](const NativeFrame& frame) {
                       return InGroupCode(frame) && ContainsAny(frame.function(), {"atchdog", "workCleanupLoop"});
                     });
}

std::optional<ProcessGroup> ProcessGroupOf(const ThreadView& thread) {
  Memory& memory = *thread.process->memory;
  Rtti rtti(memory);
  const std::vector<NativeFrame>& frames = thread.native.frames;
  const auto first = std::ranges::find_if(frames, InGroupCode);
  // A newer watchdog is an object of its own, which points to its group. So does the state of its std::thread.
  for (const size_t depth : {0, 4}) {
    for (auto frame = first; frame != frames.end() && frame - first < static_cast<ptrdiff_t>(kMaxFramesSearched);
         ++frame) {
      if (!InGroupCode(*frame) && !InGroupCode(*std::prev(frame))) continue;
      for (const Address value : frame->Values(memory)) {
        for (const Address candidate : depth == 0 ? std::vector{value} : memory.Words(value, depth)) {
          if (std::optional<ProcessGroup> group = ReadGroup(*thread.process, rtti, candidate)) return group;
        }
      }
    }
  }
  return std::nullopt;
}

std::vector<LiveCommunicator> CommunicatorsOf(const ProcessView& process, const ProcessGroup& group) {
  Memory& memory = *process.memory;
  std::vector<LiveCommunicator> found;
  std::set<Address> tried;
  const auto consider = [&](Address address) {
    std::optional<LiveCommunicator> live =
        LooksLikePointer(address) && tried.insert(address).second ? ReadCommunicator(process, address) : std::nullopt;
    const bool own = live && live->facts.rank == group.rank && live->facts.size == group.size;
    if (own || (live && live->layout->has_magic && live->facts.size == 2)) {
      found.insert(own ? found.begin() : found.end(), *std::move(live));
    }
  };
  const std::vector<uint64_t> fields = memory.Words(group.address, kGroupWords);
  std::ranges::for_each(fields, consider);
  if (!found.empty()) return found;
  // Older versions keep a map from strings to wrappers, or to vectors of them.
  size_t nodes = 0;
  for (Address node : fields) {
    for (std::optional<StdString> key; ++nodes < kGroupWords + kMaxMapNodes && (key = ReadStdString(memory, node + 8));
         node = memory.Follow(node)) {
      for (const Address wrapper : {memory.Follow(key->end), memory.Follow(memory.Follow(key->end))}) {
        std::ranges::for_each(memory.Words(wrapper, kWrapperWords), consider);
      }
    }
  }
  return found;
}

std::optional<WorkList> ReadWorkList(const ProcessView& process, const ProcessGroup& group, Nanos now) {
  Memory& memory = *process.memory;
  Rtti rtti(memory);
  const Module* library = TorchForGpus(process);
  if (library == nullptr || !rtti.IsA(group.address, kLegacyGroup)) return std::nullopt;
  auto& layout = library->binary->State<WorkLayout>();
  if (!layout.sought) {
    layout = {true, OnlyLoad(library, "_ZN4c10d16ProcessGroupNCCL25getSequenceNumberForGroupEv", 8),
              OnlyLoad(library, "_ZNK4c10d16ProcessGroupNCCL8WorkNCCL17getSequencenumberEv", 8),
              std::max(OnlyLoad(process.space->ModuleNamed("libtorch_cpu"), "_ZNK4c10d4Work14retrieveOpTypeEv", 1),
                       OnlyLoad(process.space->ModuleNamed("libtorch_cpu"), "_ZN4c10d4Work14retrieveOpTypeEv", 1))};
  }
  if (layout.issued == 0 || layout.type == 0) return std::nullopt;
  WorkList list{static_cast<int64_t>(memory.Follow(group.address + layout.issued) % (uint64_t{1} << 48))};
  const auto is_work = [&](Address node) {
    return rtti.TypeOf(node + kListPayload) == "N4c10d16ProcessGroupNCCL8WorkNCCLE";
  };
  Address head = group.address;
  while (head < group.address + 8 * kGroupWords &&
         !(memory.Follow(memory.Follow(head), 8) == head && is_work(memory.Follow(head)))) {
    head += 8;
  }
  for (Address node = memory.Follow(head); node != head && list.unfinished.size() < kMaxWorks && is_work(node);
       node = memory.Follow(node)) {
    list.unfinished.push_back(ReadWork(process, node + kListPayload, layout, list.issued, now));
  }
  return list;
}

}  // namespace torchbpf::nccl

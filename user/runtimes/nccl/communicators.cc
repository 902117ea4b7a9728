#include "runtimes/nccl/communicators.h"

#include <algorithm>

#include "absl/strings/str_format.h"
#include "target/other_processes.h"

namespace torchbpf::nccl {
namespace {

constexpr int kMaxCommunicatorSize = 1 << 18;
constexpr int kMaxDevices = 256;
constexpr int kMaxListed = 1024;
constexpr size_t kEndWithinWords = 8192;  // Of the rank.
constexpr size_t kMaxCallFrames = 16;
constexpr size_t kScanLimit = size_t{512} << 20;
constexpr uint64_t kMaxCount = uint64_t{1} << 48;
constexpr std::array kCountedKinds = {CollectiveKind::kBroadcast, CollectiveKind::kReduce, CollectiveKind::kAllGather,
                                      CollectiveKind::kReduceScatter, CollectiveKind::kAllReduce};

// By ncclResult_t, of which ncclSuccess and ncclInProgress are no errors.
const char* ErrorName(int result) {
  static constexpr std::array kNames = {"",
                                        "ncclUnhandledCudaError",
                                        "ncclSystemError",
                                        "ncclInternalError",
                                        "ncclInvalidArgument",
                                        "ncclInvalidUsage",
                                        "ncclRemoteError",
                                        "",
                                        "ncclTimeout"};
  return result >= 0 && result < std::ssize(kNames) ? kNames.at(result) : "";
}

// The constant has other uses, so one of them is not enough.
bool HasBothMagics(Memory& memory, Address address, const Layout& layout) {
  if (memory.Follow(address) != kMagic) return false;
  if (layout.end_magic != 0) return memory.Follow(address + layout.end_magic) == kMagic;
  return std::ranges::count(memory.Words(address + layout.hash, kEndWithinWords), kMagic) > 0;
}

std::optional<LiveCommunicator> Read(Memory& memory, Address address, const Layout& layout) {
  if (!LooksLikePointer(address) || (layout.has_magic && memory.Follow(address) != kMagic)) return std::nullopt;
  const auto field = [&](uint64_t offset) {
    return offset != 0 ? memory.Read<int32_t>(address + offset).value_or(-1) : 0;
  };
  const uint64_t hash = memory.Follow(address + layout.hash);
  Communicator facts{address, absl::StrFormat("%016x", hash), field(layout.rank), field(layout.size),
                     field(layout.device)};
  if (hash == 0 || facts.rank < 0 || facts.rank >= facts.size || facts.size > kMaxCommunicatorSize ||
      facts.device < 0 || facts.device >= kMaxDevices ||
      (layout.has_magic && !HasBothMagics(memory, address, layout))) {
    return std::nullopt;
  }
  facts.error = ErrorName(field(layout.error));
  if (facts.error.empty() && layout.proxy_error != 0) {
    facts.error =
        ErrorName(memory.Read<int32_t>(memory.Follow(address + layout.proxy) + layout.proxy_error).value_or(0));
  }
  facts.hosts = std::max(field(layout.nodes), 0);
  facts.host = std::max(field(layout.node), 0);
  if (layout.graph_references != 0) facts.graphs = std::max(field(layout.graph_references), 0);
  const int index = layout.nvml_device != 0 ? field(layout.nvml_device) : -1;
  const GpuIds gpu{facts.device, index >= 0 && index < kMaxDevices ? std::optional(index) : std::nullopt,
                   layout.bus_id != 0 ? static_cast<int64_t>(memory.Follow(address + layout.bus_id) % kMaxCount) : 0};
  LiveCommunicator live{.facts = std::move(facts), .layout = &layout, .gpu = gpu};
  const std::vector<uint64_t> counters = memory.Words(address + layout.counters, layout.counter_count);
  if (counters.empty() || std::ranges::max(counters) >= kMaxCount) return live;
  live.launched = 0;
  for (size_t kind = 0; kind < counters.size(); ++kind) {
    live.facts.launches.push_back(
        {counters.size() > 1 ? kCountedKinds.at(kind) : CollectiveKind::kAny, static_cast<int64_t>(counters[kind])});
    *live.launched += live.facts.launches.back().count;
  }
  return live;
}

}  // namespace

std::optional<LiveCommunicator> ReadCommunicator(const ProcessView& process, Address address) {
  for (const Module* library : Libraries(process)) {
    const Layout* layout = LayoutOf(process, *library);
    std::optional<LiveCommunicator> live = layout != nullptr ? Read(*process.memory, address, *layout) : std::nullopt;
    if (!live) continue;
    live->library = library;
    return live;
  }
  return std::nullopt;
}

std::vector<Address> ListedCommunicators(const ProcessView& process) {
  std::vector<Address> listed;
  for (const Module* library : Libraries(process)) {
    const std::optional<Address> table = library->Find("ncclComms");
    const std::optional<Address> size = library->Find("nNcclComms");
    if (!table || !size) continue;
    const int count = std::clamp(process.memory->Read<int32_t>(*size).value_or(0), 0, kMaxListed);
    std::ranges::copy_if(process.memory->Words(process.memory->Follow(*table), count), std::back_inserter(listed),
                         LooksLikePointer);
  }
  return listed;
}

std::optional<LiveCommunicator> CommunicatorOnStack(const ThreadView& thread) {
  const std::vector<NativeFrame>& frames = thread.native.frames;
  for (size_t i = 0; i < std::min(frames.size(), kMaxCallFrames); ++i) {
    for (const Address value : frames[i].Values(*thread.process->memory)) {
      std::optional<LiveCommunicator> live = ReadCommunicator(*thread.process, value);
      if (live && live->layout->has_magic) return live;
    }
  }
  return std::nullopt;
}

bool MayHaveUnlisted(const ProcessView& process) {
  const auto in_nccl = [](const auto& thread) { return thread.second.FindFrame("nccl") != nullptr; };
  return std::ranges::any_of(process.threads, in_nccl) ||
         std::ranges::any_of(Libraries(process), [](const Module* library) { return !library->Find("ncclComms"); });
}

std::vector<Address> ScanForCommunicators(const ProcessView& process) {
  // The heap has grown since the mappings were last read.
  return process.target->ScanHeap(process.live_tid(), MappingsOf(*process.target, process.live_tid()), {kMagic},
                                  kScanLimit);
}

}  // namespace torchbpf::nccl

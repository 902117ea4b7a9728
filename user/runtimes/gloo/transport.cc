#include "runtimes/gloo/transport.h"

#include <linux/futex.h>

#include <algorithm>
#include <ctime>

#include "base/text.h"
#include "runtimes/futex.h"
#include "target/std_types.h"

namespace torchbpf::gloo {
namespace {

constexpr size_t kInnerFrames = 8;
constexpr size_t kBufferSize = 512;
constexpr size_t kContextWords = 48;
constexpr size_t kPairWords = 96;
constexpr size_t kMaxSlots = 64;
constexpr size_t kMaxQueuedWords = 768;
constexpr int32_t kMaxGroupSize = 1 << 16;
constexpr int kTagShift = 24;  // A collective's slot is its kind, its tag, and a counter of its own.

bool IsGlooType(Rtti& rtti, Address object, absl::string_view name) {
  return absl::StartsWith(rtti.TypeOf(object), "N4gloo9transport") && absl::StrContains(rtti.TypeOf(object), name);
}

// A context has a pair for each other rank, and a pair has hash maps from slots to queues of the buffers that wait on
// them. A map's node is the next node, the slot and the queue.
std::optional<uint64_t> SlotOf(Memory& memory, Address pair, Address buffer) {
  for (Address node : memory.Words(pair, kPairWords)) {
    for (size_t i = 0; i < kMaxSlots && LooksLikePointer(node); ++i, node = memory.Follow(node)) {
      const auto queue = ReadStdDeque(memory, node + 16, kMaxQueuedWords);
      if (!queue) break;
      if (std::ranges::count(*queue, buffer) > 0) return memory.Follow(node, 8);
    }
  }
  return std::nullopt;
}

void FindPeer(Memory& memory, Rtti& rtti, Address buffer, Transfer& transfer) {
  const auto identity = RankAndSize(memory, transfer.context);
  for (size_t word = 0; identity && word < kContextWords; ++word) {
    const auto [rank, size] = *identity;
    const auto pairs = ReadStdVector(memory, transfer.context + 8 * word, size);
    if (!pairs || std::ssize(*pairs) != size ||
        std::ranges::none_of(*pairs, [&](Address pair) { return IsGlooType(rtti, pair, "4Pair"); })) {
      continue;
    }
    // Rings and trees mostly talk to their neighbours.
    for (int step = 1; step < size && !transfer.peer; ++step) {
      const int peer = (rank + (step % 2 == 1 ? (step + 1) / 2 : size - step / 2)) % size;
      if (const std::optional<uint64_t> slot = SlotOf(memory, (*pairs)[peer], buffer)) {
        transfer.peer = peer;
        transfer.tag = static_cast<uint32_t>(*slot >> kTagShift);
      }
    }
    return;
  }
}

// The wait's own deadline is the group's timeout.
std::optional<Nanos> TimeLeft(const ThreadView& thread, const JobView& job) {
  constexpr int64_t kLatest = int64_t{1} << 32;
  const auto deadline = thread.process->memory->Read<timespec>(thread.argument(3));
  if (!deadline || deadline->tv_sec < 0 || deadline->tv_sec > kLatest) return std::nullopt;
  const bool wall_clock = (thread.argument(1) & FUTEX_CLOCK_REALTIME) != 0;
  return std::max<Nanos>(0, deadline->tv_sec * kSecond - (wall_clock ? job.wall_time / kSecond * kSecond : job.now));
}

}  // namespace

bool IsTransportContext(Rtti& rtti, Address object) { return IsGlooType(rtti, object, "7Context"); }

std::optional<std::array<int32_t, 2>> RankAndSize(Memory& memory, Address context) {
  const auto identity = memory.Read<std::array<int32_t, 2>>(context + 8);
  const bool valid =
      identity && (*identity)[0] >= 0 && (*identity)[0] < (*identity)[1] && (*identity)[1] <= kMaxGroupSize;
  return valid ? identity : std::nullopt;
}

std::optional<Transfer> TransferOf(const ThreadView& thread, Rtti& rtti, const JobView& job) {
  const std::optional<FutexCall> call = FutexCallOf(thread);
  const std::vector<NativeFrame>& frames = thread.native.frames;
  const auto inner_end = frames.begin() + static_cast<ptrdiff_t>(call ? std::min(frames.size(), kInnerFrames) : 0);
  const auto wait = std::find_if(frames.begin(), inner_end, [](const NativeFrame& frame) {
    return absl::StrContains(frame.function(), "UnboundBuffer::wait");
  });
  if (wait == inner_end) return std::nullopt;
  Transfer transfer{.sends = absl::EndsWith(wait->function(), "Send"), .timeout_in_ns = TimeLeft(thread, job)};
  Memory& memory = *thread.process->memory;
  // The condition variable that it sleeps on lies inside the buffer.
  const Address condition = call->address & ~Address{7};
  for (Address buffer = condition; condition - buffer < kBufferSize; buffer -= 8) {
    if (!IsGlooType(rtti, buffer, "13UnboundBuffer")) continue;
    for (const Address field : memory.Words(buffer, (condition - buffer) / 8)) {
      if (transfer.context == 0 && IsTransportContext(rtti, field)) transfer.context = field;
    }
    FindPeer(memory, rtti, buffer, transfer);
    break;
  }
  return transfer;
}

}  // namespace torchbpf::gloo

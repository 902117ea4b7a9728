// Plays the GPU's part towards NCCL's connections: wait for a slot, copy or add, advance the counter. It knows the ring
// and the tree with the Simple protocol, and takes every reduction for a sum. NCCL's src/device has the originals.
#include "nccl_kernel.h"

#include <atomic>
#include <deque>
#include <limits>
#include <utility>
#include <vector>

#include "nccl_layout.h"
#include "stand_in.h"

namespace {

constexpr uint64_t kSlots = 8;  // NCCL_STEPS
constexpr int kSimple = 2;      // Among the protocols.
constexpr int64_t kGrain = 512;

std::atomic<int64_t> slices_left = std::numeric_limits<int64_t>::max();
std::atomic<bool> lose_next = false;

// One end of a connection, as the GPU sees it.
struct End {
  explicit End(const Struct& info)
      : buffer(info.AddressOf<char*>("buffs")[kSimple]),
        tail(info.Pointer<std::atomic<uint64_t>>("tail")),
        head(info.Pointer<std::atomic<uint64_t>>("head")),
        step(info.AddressOf<uint64_t>("step")),
        step_size(info.Number("stepSize")),
        fifo(info.Pointer<void>("connFifo")) {}

  Struct Slot() const { return Struct("ncclConnFifo", fifo)[*step % kSlots]; }
  char* Data() const {
    const bool placed_by_proxy = fifo != nullptr && Slot().Int("mode") == 1;
    return buffer + (placed_by_proxy ? Slot().Int("offset") : static_cast<int64_t>(*step % kSlots) * step_size);
  }

  char* buffer;
  std::atomic<uint64_t>* tail;
  std::atomic<uint64_t>* head;
  uint64_t* step;
  int64_t step_size;
  void* fifo;  // Null unless a proxy thread serves it.
};
using Ends = std::vector<End>;

enum class Kind { kBroadcast, kReduce, kAllGather, kReduceScatter, kAllReduce, kTreeAllReduce };
struct Function {
  Kind kind;
  size_t type = 0;  // An ncclDataType_t.

  int64_t unit() const { return std::to_array({1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1}).at(type); }
};

// The inverse of ncclDevFuncId. Releases have added rows in the middle, so the reductions are counted from the end.
Function FunctionOf(int id, std::span<const int> ids) {
  constexpr size_t kTypes = 12;
  constexpr size_t kProtocols = 3;
  constexpr size_t kPerAlgorithm = 5 * kTypes * kProtocols;  // Five operators.
  const size_t row = std::ranges::find(ids, id) - ids.begin();
  size_t start = ids.size() - 1;
  for (const auto& [kind, algorithms] :
       {std::pair(Kind::kReduceScatter, size_t{4}), {Kind::kReduce, 1}, {Kind::kAllReduce, 6}}) {
    start -= algorithms * kPerAlgorithm;
    if (row < start) continue;
    const size_t index = (row - start) / kProtocols;
    const bool tree = kind == Kind::kAllReduce && index % algorithms == 0;
    return {tree ? Kind::kTreeAllReduce : kind, index / algorithms % kTypes};
  }
  return {row <= 4 * kProtocols ? Kind::kAllGather : Kind::kBroadcast};
}

// What arrives and what is local are added up, and go to the next ranks and to the output.
struct Slice {
  Ends from;
  Ends to;
  const char* local = nullptr;
  char* output = nullptr;
  int64_t bytes = 0;
  Function function{};
  uint64_t steps = 1;
  uint64_t alignment = 1;  // In steps, of where it starts.
};
using Lane = std::deque<Slice>;
using Phase = std::vector<Lane>;  // Its lanes run side by side.
using Block = std::deque<Phase>;  // The work of one channel.

template <typename T>
void AddAs(std::string& sum, const char* other) {
  for (size_t i = 0; i < sum.size() / sizeof(T); ++i) {
    reinterpret_cast<T*>(sum.data())[i] += reinterpret_cast<const T*>(other)[i];
  }
}

std::string Sum(const Slice& slice) {
  std::vector<const char*> inputs;
  for (const End& end : slice.from) inputs.push_back(end.Data());
  if (slice.local != nullptr) inputs.push_back(slice.local);
  const Function& function = slice.function;
  const auto add = function.type == 7     ? AddAs<float>
                   : function.type == 8   ? AddAs<double>
                   : function.unit() == 8 ? AddAs<uint64_t>
                   : function.unit() == 4 ? AddAs<uint32_t>
                                          : AddAs<uint8_t>;
  std::string sum(inputs[0], slice.bytes);
  for (const char* input : std::span(inputs).subspan(1)) add(sum, input);
  return sum;
}

template <typename T>
T RoundUp(T value, T unit) {
  return (value + unit - 1) / unit * unit;
}

bool TryToRun(const Slice& slice) {
  if (slices_left <= 0) return false;
  for (const End& end : slice.from) *end.head = *end.step = RoundUp(*end.step, slice.alignment);
  for (const End& end : slice.to) *end.step = RoundUp(*end.step, slice.alignment);
  if (std::ranges::any_of(slice.from, [&](const End& end) { return *end.tail < *end.step + slice.steps; }) ||
      std::ranges::any_of(slice.to, [&](const End& end) { return *end.head + kSlots < *end.step + slice.steps; })) {
    return false;
  }
  --slices_left;
  const std::string data = Sum(slice);
  if (slice.output != nullptr) data.copy(slice.output, data.size());
  for (const End& end : slice.to) {
    data.copy(end.Data(), data.size());
    if (end.fifo != nullptr) *end.Slot().AddressOf<std::atomic<int64_t>>("size") = slice.bytes;
    *end.tail = *end.step += slice.steps;
  }
  for (const End& end : slice.from) *end.head = *end.step += slice.steps;
  return true;
}

// One channel of one communicator.
struct Channel {
  // Collectives use the first connection to a peer, and sends and receives the second.
  Ends Connections(const char* direction, std::span<const int> peers, int index = 0) const {
    Ends ends;
    for (const int peer : peers) {
      if (peer < 0) continue;
      const Struct both("ncclDevChannelPeer", fields.Pointer<void*>("peers")[peer]);
      ends.emplace_back(Struct("ncclConnInfo", both.AddressOf<void>(direction))[index]);
    }
    return ends;
  }

  Struct communicator;
  Struct fields;
  int id;
};

// A channel's share of a collective, in bytes. See ncclCollCbdPart.
struct Share {
  Share(const Struct& work, int channel, int64_t unit) {
    const int low = work.Int("channelLo");
    const int high = work.Int("channelHi");
    const std::string which = channel == low ? "Lo" : channel == high ? "Hi" : "Mid";
    const auto before = [&](int next) {
      return (work.Number("cbd.countLo") + (next - low - 1) * work.Number("cbd.countMid")) * unit;
    };
    const int64_t begin = channel == low ? 0 : before(channel);
    input = work.Pointer<char>("sendbuff") + begin;
    output = work.Pointer<char>("recvbuff") + begin;
    size = work.Number("cbd.count" + which) * unit;
    whole = before(high) + work.Number("cbd.countHi") * unit;
    chunk = work.Number("cbd.chunkGrains" + which) * kGrain;
  }

  char* input;
  char* output;
  int64_t size;
  int64_t whole;
  int64_t chunk;
};

Phase Tree(const Channel& channel, const Share& share, Function function) {
  const std::span parent(channel.fields.AddressOf<const int>("tree.up"), 1);
  const std::span children(channel.fields.AddressOf<const int>("tree.down"), 3);
  const bool root = parent[0] < 0;
  Phase lanes(2);
  for (int64_t at = 0; at < share.size; at += share.chunk) {
    const int64_t bytes = std::min(share.chunk, share.size - at);
    lanes[0].push_back({channel.Connections("recv", children), channel.Connections("send", root ? children : parent),
                        share.input + at, root ? share.output + at : nullptr, bytes, function});
    if (root) continue;
    lanes[1].push_back({channel.Connections("recv", parent), channel.Connections("send", children), nullptr,
                        share.output + at, bytes, function});
  }
  return lanes;
}

class Ring {
 public:
  Ring(const Channel& channel, Function function)
      : function_(function),
        previous_(channel.Connections("recv", {channel.fields.AddressOf<const int>("ring.prev"), 1})),
        next_(channel.Connections("send", {channel.fields.AddressOf<const int>("ring.next"), 1})),
        order_(channel.fields.Pointer<const int>("ring.userRanks")),
        ranks_(channel.communicator.Int("nRanks")),
        place_(channel.fields.Int("ring.index")) {}

  Lane Plan(const Share& share, int root) && {
    const int64_t stride = function_.kind == Kind::kAllReduce ? share.chunk * ranks_ : share.chunk;
    for (int64_t at = 0; at < share.size; at += stride) {
      const int64_t bytes = std::min(stride, share.size - at);
      const char* in = share.input + at;
      char* out = share.output + at;
      const bool is_root = order_[0] == root;
      if (function_.kind == Kind::kBroadcast) AddChunk(!is_root, order_[1] != root, is_root ? in : nullptr, out, bytes);
      if (function_.kind == Kind::kReduce) {
        AddChunk(order_[ranks_ - 1] != root, !is_root, in, is_root ? out : nullptr, bytes);
      }
      for (int hop = 0; hop < ranks_ && function_.kind == Kind::kAllGather; ++hop) {
        AddChunk(hop > 0, hop < ranks_ - 1, hop == 0 ? in : nullptr,
                 out + order_[(ranks_ - hop) % ranks_] * share.whole, bytes);
      }
      for (int hop = 0; hop < ranks_ && function_.kind == Kind::kReduceScatter; ++hop) {
        AddChunk(hop > 0, hop < ranks_ - 1, in + order_[ranks_ - 1 - hop] * share.whole,
                 hop == ranks_ - 1 ? out : nullptr, bytes);
      }
      if (function_.kind == Kind::kAllReduce) AddAllReduce(in, out, bytes);
    }
    return std::move(lane_);
  }

 private:
  void AddAllReduce(const char* in, char* out, int64_t bytes) {
    const int64_t unit = function_.unit();
    const auto chunk = RoundUp<int64_t>(RoundUp<int64_t>(bytes / unit, ranks_) / ranks_ * unit, 16);
    for (int hop = 0; hop < 2 * ranks_ - 1; ++hop) {
      const int64_t offset = (place_ + 2 * ranks_ - 1 - hop) % ranks_ * chunk;
      AddChunk(hop > 0, hop < 2 * ranks_ - 2, hop < ranks_ ? in + offset : nullptr,
               hop >= ranks_ - 1 ? out + offset : nullptr, std::clamp<int64_t>(bytes - offset, 0, chunk));
    }
  }

  // A broadcast or a reduce has one slice of one step in a chunk, and the others two of two.
  void AddChunk(bool receives, bool sends, const char* local, char* output, int64_t bytes) {
    const int64_t slices = function_.kind <= Kind::kReduce ? 1 : 2;
    const int64_t size =
        std::max(RoundUp(bytes, 16 * function_.unit() * slices) / slices, next_[0].step_size * slices / 32);
    for (int64_t i = 0; i < slices; ++i) {
      lane_.push_back({receives ? previous_ : Ends(), sends ? next_ : Ends(),
                       local != nullptr ? local + i * size : nullptr, output != nullptr ? output + i * size : nullptr,
                       std::clamp<int64_t>(bytes - i * size, 0, size), function_, static_cast<uint64_t>(slices),
                       static_cast<uint64_t>(i == 0 ? slices * slices : 1)});
    }
  }

  Function function_;
  Ends previous_;
  Ends next_;
  const int* order_;  // From this rank on.
  int ranks_;
  int place_;
  Lane lane_;
};

// Each work has a send, a receive or both, which are split over channels. See ncclP2pPartBounds.
void AddTransfers(const Channel& channel, const Struct& work, Phase& phase) {
  const int part = (channel.id - work.Int("channelBase")) & (work.Int("nP2pChannels") - 1);
  for (const bool sends : {true, false}) {
    const std::string side = sends ? "send" : "recv";
    const int parts = work.Int(sends ? "nSendChannels" : "nRecvChannels");
    if (part >= parts) continue;
    const int peer = work.Int(side + "Rank");
    const int64_t bytes = work.Number(side + "Bytes");
    const auto share = RoundUp<int64_t>((bytes + parts - 1) / parts, 4096);
    const int64_t begin = std::min(part * share, bytes);
    const int64_t end = std::min(begin + share, bytes);
    char* data = work.Pointer<char>(side + "Addr");
    Lane& lane = phase.emplace_back();
    if (peer == channel.communicator.Int("rank")) {
      if (sends) lane.push_back({{}, {}, data + begin, work.Pointer<char>("recvAddr") + begin, end - begin});
      continue;
    }
    const int64_t coded = work.Number(side + "ChunkSize_u32fp8");
    const int64_t chunk = coded < 8 ? coded : (8 + coded % 8) << (coded / 8 - 1);
    const Ends ends = channel.Connections(side.c_str(), {&peer, 1}, 1);
    for (int64_t at = begin; at == begin || at < end; at += chunk) {
      const int64_t size = std::min(chunk, end - at);
      lane.push_back(sends ? Slice{{}, ends, data + at, nullptr, size} : Slice{ends, {}, nullptr, data + at, size});
    }
  }
}

// A channel's works are in a chain of batches, which follow the launch's arguments.
Block PlanBlock(const Struct& arguments, const Channel& channel, Struct batch, std::span<const int> function_ids) {
  const bool in_arguments = arguments.Int("workStorageType") == 0;
  char* storage = in_arguments ? arguments.AddressOf<char>("comm") : arguments.Pointer<char>("workBuf");
  const int64_t mask = in_arguments ? -1 : arguments.Number("workMask");
  Block block;
  for (bool extends = false;; batch = batch[batch.Int("nextJump")]) {
    if (batch.Int("workType") > 1) throw std::invalid_argument("the stand-in cannot run this kind of NCCL work");
    const bool transfers = batch.Int("workType") == 0;
    const char* type = transfers ? "ncclDevWorkP2p" : "ncclDevWorkColl";
    if (transfers && !extends) block.emplace_back();
    for (int index = 0; index < 64; ++index) {
      if ((batch.Number("offsetBitset") >> index & 1) == 0) continue;
      const int64_t offset =
          batch.Number("offsetBase") + index * static_cast<int64_t>(Named(NcclFields(), type).size) / 8;
      const Struct work(type, storage + (offset & mask));
      if (transfers) {
        AddTransfers(channel, work, block.back());
        continue;
      }
      const Function function = FunctionOf(batch.Int("funcId"), function_ids);
      const Share share(work, channel.id, function.unit());
      block.push_back(function.kind == Kind::kTreeAllReduce
                          ? Tree(channel, share, function)
                          : Phase{Ring(channel, function).Plan(share, work.Int("root"))});
    }
    if (batch.Int("nextJump") == 0) return block;
    extends = batch.Int("nextExtends") != 0;
  }
}

bool Run(Block& block) {
  for (; !block.empty(); block.pop_front()) {
    for (Lane& lane : block.front()) {
      while (!lane.empty() && TryToRun(lane.front())) lane.pop_front();
    }
    if (!std::ranges::all_of(block.front(), &Lane::empty)) return false;
  }
  return true;
}

}  // namespace

// It is planned when it begins to run, so that each replay of a graph has a plan of its own.
std::function<bool()> NcclKernel(std::span<const char> arguments, std::span<const int> function_ids) {
  return [bytes = std::vector(arguments.begin(), arguments.end()), function_ids, lost = lose_next.exchange(false),
          blocks = std::vector<Block>()]() mutable {
    const Struct fields("ncclDevKernelArgs", bytes.data());
    const Struct communicator("ncclKernelComm", fields.Pointer<void>("comm"));
    if (*communicator.Pointer<std::atomic<uint32_t>>("abortFlag") != 0) return true;
    const Struct channels("ncclDevChannel", communicator.Pointer<void>("channels"));
    const Struct batches("ncclDevWorkBatch", fields[1].AddressOf<void>("comm"));
    const int64_t unplanned = blocks.empty() ? fields.Number("channelMask") : 0;
    for (int id = 0; id < 64; ++id) {
      if ((unplanned >> id & 1) == 0) continue;
      blocks.push_back(PlanBlock(fields, {communicator, channels[id], id}, batches[blocks.size()], function_ids));
    }
    return std::ranges::count_if(blocks, Run) == std::ssize(blocks) && !lost;
  };
}

void standInStopGpuAfter(int slices) { slices_left = slices; }
void standInLoseNextCollective() { lose_next = true; }

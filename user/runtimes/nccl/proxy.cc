#include "runtimes/nccl/proxy.h"

#include <algorithm>
#include <set>

namespace torchbpf::nccl {
namespace {

constexpr size_t kMaxOperations = 1024;
constexpr int kMaxChannels = 64;
constexpr int kTreeArity = 3;
constexpr int kNetTransport = 2;
constexpr int kInProgress = 2;
constexpr uint64_t kMaxSteps = uint64_t{1} << 40;
constexpr int kLowLatency = 0;  // Among the protocols.
constexpr int kSimple = 2;
constexpr uint64_t kLineSize = 16;  // LL's unit, whose last four bytes are the number of its step.

// Where the members of NCCL's structs are. Those of each struct are looked up when one is first needed.
struct Offsets {
  std::map<absl::string_view, std::map<std::string, uint64_t>> by_struct;
};

// One of NCCL's structs in the job's memory. What cannot be found or read is 0, and clears `complete`.
class Object {
 public:
  struct Source {
    const ProcessView& process;
    Binary& library;
    uint64_t anchor;
    bool complete = true;
  };

  Object(Source& source, absl::string_view type, Address address) : source_(&source), type_(type), address_(address) {}

  explicit operator bool() const { return LooksLikePointer(address_); }
  Address AddressOf(const char* member) const { return address_ + OffsetOf(member); }

  template <typename T>
  T At(Address address) const {
    const std::optional<T> value = source_->process.memory->Read<T>(address);
    source_->complete = source_->complete && value;
    return value.value_or(T{});
  }
  int Int(const char* member) const { return At<int32_t>(AddressOf(member)); }
  uint8_t Byte(const char* member) const { return At<uint8_t>(AddressOf(member)); }
  uint64_t Word(const char* member) const { return At<uint64_t>(AddressOf(member)); }
  int64_t Steps(const char* member) const { return static_cast<int64_t>(Word(member) % kMaxSteps); }

  Object Inner(const char* member, absl::string_view type) const { return {*source_, type, AddressOf(member)}; }
  Object Target(const char* member, absl::string_view type) const { return {*source_, type, Word(member)}; }
  // For a member that points to an array of pointers.
  Object Target(const char* member, int index, absl::string_view type) const {
    return {*source_, type, At<Address>(Word(member) + sizeof(Address) * index)};
  }
  Object operator[](uint64_t index) const { return {*source_, type_, address_ + index * OffsetOf(kSizeOfStruct)}; }
  Object With(Source& source) const { return {source, type_, address_}; }

 private:
  uint64_t OffsetOf(const char* member) const {
    const auto [slot, is_new] = source_->library.State<Offsets>().by_struct.try_emplace(type_);
    if (is_new) slot->second = source_->library.file().MembersOf(type_, source_->anchor, source_->process.live_tid());
    const auto found = slot->second.find(member);
    source_->complete = source_->complete && found != slot->second.end();
    return found != slot->second.end() ? found->second : 0;
  }

  Source* source_;
  absl::string_view type_;
  Address address_;
};

// By ncclPattern_t.
ProxyPattern PatternOf(uint8_t pattern) {
  using enum ProxyPattern;
  static constexpr std::array kPatterns = {kRing, kRingTwice, kChain, kChain, kOther, kOther, kTree};
  return pattern < kPatterns.size() ? kPatterns.at(pattern) : kOther;
}

class ProxyWalk {
 public:
  ProxyWalk(Object::Source& source, const Communicator& facts)
      : source_(source), facts_(facts), communicator_(source, "ncclComm", facts.address) {}

  const Object& communicator() const { return communicator_; }
  Object State() const { return communicator_.Target("proxyState", "ncclProxyState"); }
  Object FirstActive() const {
    return State().Inner("progressState", "ncclProxyProgressState").Target("active", "ncclProxyArgs");
  }

  std::optional<Proxy> Take() && {
    // Communicators that were split off may share one proxy, which numbers the ranks as the first of them does.
    const Object state = State();
    if (state.Int("refCount") != 1 || state.Int("tpRank") != facts_.rank || state.Int("tpnRanks") != facts_.size) {
      return std::nullopt;
    }
    size_t visited = 0;
    for (Object batch = FirstActive(); batch && source_.complete; batch = batch.Target("next", "ncclProxyArgs")) {
      const int count = batch.Int("state") == kInProgress ? std::clamp(batch.Int("nsubs"), 0, kMaxChannels) : 0;
      if ((visited += std::max(count, 1)) > kMaxOperations) return std::nullopt;
      for (int index = 0; index < count; ++index) AddActive(batch, batch.Inner("subs", "ncclProxySubArgs")[index]);
    }
    const int channels = std::clamp(communicator_.Int("nChannels"), 0, kMaxChannels);
    for (int index = 0; index < channels; ++index) AddChannel(communicator_.Inner("channels", "ncclChannel")[index]);
    return source_.complete ? std::optional(std::move(proxy_)) : std::nullopt;
  }

 private:
  bool IsRank(int rank) const { return rank >= 0 && rank < facts_.size; }

  static Object ResourcesOf(const Object& connection) {
    return connection.Target("transportResources",
                             connection.Int("send") != 0 ? "sendNetResources" : "recvNetResources");
  }

  // With PXN, a rank's sends are served by the proxy of another rank of its host.
  ProxyOperation* Add(const Object& connection) {
    if (!connection || connection.Int("transport") != kNetTransport) return nullptr;
    const Object resources = ResourcesOf(connection);
    const ProxyOperation end{.rank = resources.Int("tpRank"),
                             .peer = resources.Int("tpRemoteRank"),
                             .sends = connection.Int("send") != 0,
                             .channel = resources.Int("channelId"),
                             .base = resources.Steps("step")};
    const bool valid = IsRank(end.rank) && IsRank(end.peer) && end.channel >= 0 && end.channel < kMaxChannels;
    return valid && seen_.insert(resources.AddressOf("step")).second ? &proxy_.operations.emplace_back(end) : nullptr;
  }

  void AddActive(const Object& batch, const Object& sub) {
    const Object connection = sub.Target("connection", "ncclProxyConnection");
    ProxyOperation* operation = Add(connection);
    if (operation == nullptr) return;
    // Its lowest bit marks a send or a receive.
    const int64_t number = batch.Steps("opCount");
    operation->pattern = number % 2 != 0 ? ProxyPattern::kPair : PatternOf(batch.Byte("pattern"));
    operation->number = number / 2;
    operation->simple = batch.Byte("protocol") == kSimple;
    operation->chunk = std::clamp(batch.Int("chunkSteps"), 1, kProxySlots);
    operation->base = sub.Steps("base");
    operation->steps = std::max(sub.Int("nsteps"), 0);
    operation->posted = sub.Steps("posted");
    operation->network = sub.Steps(operation->sends ? "transmitted" : "received");
    if (operation->sends) {
      operation->gpu = Filled(ResourcesOf(connection), *operation, batch);
    } else {
      operation->arrived = sub.Steps("transmitted");
      operation->gpu = sub.Steps("done");
    }
  }

  // InfiniBand takes nothing until the receiver has asked for it, so the GPU may be ahead of what the network has. This
  // is the test that the proxy makes, on the memory that it shares with the GPU.
  std::optional<int64_t> Filled(const Object& own, const ProxyOperation& send, const Object& batch) const {
    Object::Source source = source_;
    const Object resources = own.With(source);
    const Object shared = resources.Target("recvMem", "ncclRecvMem");
    const int slice = std::clamp(batch.Int("sliceSteps"), 1, kProxySlots);
    int64_t filled = send.network;
    for (; filled < std::min(send.posted, send.network + kProxySlots); filled += slice) {
      const int64_t step = send.base + filled;
      const auto size = static_cast<int64_t>(shared.Inner("connFifo", "ncclConnFifo")[step % kProxySlots].Word("size"));
      const bool low_latency = batch.Byte("protocol") == kLowLatency;
      if (size < 0 || !(low_latency ? HasLastLine(resources, step, size) : shared.Steps("tail") > step)) break;
    }
    return source.complete ? std::optional(filled) : std::nullopt;
  }

  // LL sets a slot's size before it fills it. Its buffer is in the same block as sendMem, and `offsets` begins with
  // those of sendMem, of recvMem and of that buffer, which lies before the other two.
  static bool HasLastLine(const Object& resources, int64_t step, uint64_t size) {
    const auto offsets =
        resources.At<std::array<uint32_t, 3>>(resources.Inner("map", "connectMap").AddressOf("offsets"));
    const uint64_t slot_size = static_cast<uint32_t>(resources.Int("buffSizes")) / kProxySlots;
    const Address slot = resources.Word("sendMem") - offsets[0] + offsets[2] + step % kProxySlots * slot_size;
    const Address end = slot + (size + kLineSize - 1) / kLineSize * kLineSize;
    return size == 0 || resources.At<uint32_t>(end - sizeof(uint32_t)) == static_cast<uint32_t>(step + 1);
  }

  // The proxy ends a receive when the GPU has taken all its steps, or at an error.
  void AddIdle(const Object& connection) {
    const ProxyOperation* end = Add(connection);
    if (end == nullptr || end->sends) return;
    if (ResourcesOf(connection).Target("sendMem", "ncclSendMem").Steps("head") < end->base) proxy_.gave_up = true;
  }

  // Its place in the ring and in the tree, and how much has passed on those of their connections that are idle.
  void AddChannel(const Object& channel) {
    const Object ring = channel.Inner("ring", "ncclRing");
    const Object tree = channel.Inner("tree", "ncclTree");
    const auto or_own = [&](int rank) { return IsRank(rank) ? rank : facts_.rank; };
    proxy_.ring_next.push_back(or_own(ring.Int("next")));
    proxy_.tree_parent.push_back(or_own(tree.Int("up")));
    std::set<int> neighbours = {ring.Int("next"), ring.Int("prev"), tree.Int("up")};
    for (const int child : tree.At<std::array<int32_t, kTreeArity>>(tree.AddressOf("down"))) neighbours.insert(child);
    for (const int peer : neighbours) {
      for (const char* direction : {"send", "recv"}) {
        if (!IsRank(peer)) continue;
        const Object connector = channel.Target("peers", peer, "ncclChannelPeer").Inner(direction, "ncclConnector");
        const Object proxy = connector.Inner("proxyConn", "ncclProxyConnector");
        if (connector.Int("connected") != 0 && proxy.Int("sameProcess") != 0) {
          AddIdle(proxy.Target("connection", "ncclProxyConnection"));
        }
      }
    }
  }

  Object::Source& source_;
  const Communicator& facts_;
  Object communicator_;
  std::set<Address> seen_;
  Proxy proxy_;
};

}  // namespace

std::optional<Proxy> ProxyReader::Read(const ProcessView& process, const LiveCommunicator& communicator, bool wanted) {
  const Module& library = *communicator.library;
  const std::optional<Address> transport = communicator.facts.hosts > 1 ? library.Find("netTransport") : std::nullopt;
  if (!transport) return std::nullopt;
  // After its name, that table has functions of net.cc, which is the only file to define all the structs.
  Object::Source source{process, *library.binary, process.memory->Follow(*transport, sizeof(Address)) - library.bias};
  ProxyWalk walk(source, communicator.facts);
  const uint64_t launches = walk.communicator().Word("opCount");
  const bool at_rest = std::exchange(launches_, launches).value_or(launches) == launches;
  if (!at_rest) last_.reset();
  const bool was_idle = last_ && !last_->gave_up && std::ranges::none_of(last_->operations, &ProxyOperation::active);
  if ((!at_rest && !wanted) || (was_idle && !walk.FirstActive())) return last_;
  std::optional<Proxy> proxy = std::move(walk).Take();
  moves_ += static_cast<int>(last_ && proxy && last_ != proxy);
  return last_ = std::move(proxy);
}

}  // namespace torchbpf::nccl

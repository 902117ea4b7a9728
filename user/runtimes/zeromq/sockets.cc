#include "runtimes/zeromq/sockets.h"

#include <netinet/tcp.h>
#include <sys/socket.h>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/ipc/descriptors.h"
#include "target/std_types.h"

namespace torchbpf::zeromq {
namespace {

constexpr size_t kSocketWords = 256;
constexpr size_t kMaxEndpoints = 256;
constexpr size_t kMaxUnixTableSize = 8 << 20;
constexpr int kNodeLeft = 16;  // Of a std::map.
constexpr int kNodeRight = 24;
constexpr int kNodeKey = 32;

struct UnixPaths {
  Nanos read_at = 0;
  std::map<std::string, std::map<uint64_t, std::string>> by_namespace;
};

// Each line ends with an inode and, for a socket that listens or was accepted, its path.
const std::map<uint64_t, std::string>& PathsByInode(const JobView& job, const ProcessView& process) {
  auto& known = job.states.Get<UnixPaths>();
  if (known.read_at != job.now) known = {job.now};
  const auto [slot, is_new] =
      known.by_namespace.try_emplace(job.target.ReadKernelLink(ProcPath(process.live_tid(), "ns/net")));
  const std::string table =
      is_new ? job.target.ReadKernelFile(ProcPath(process.live_tid(), "net/unix"), kMaxUnixTableSize) : "";
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    uint64_t inode = 0;
    if (fields.size() > 7 && absl::SimpleAtoi(fields[6], &inode)) {
      slot->second[inode] = std::string(line.substr(fields[7].data() - line.data()));
    }
  }
  return slot->second;
}

bool AddEndpointAt(Memory& memory, Address address, Socket& socket) {
  const std::optional<StdString> text = ReadStdString(memory, address);
  if (!text || !absl::StrContains(text->text, "://")) return false;
  socket.endpoints.insert(text->text);
  return true;
}

bool Serves(const JobView& job, const ProcessView& process, const file_record& file, absl::string_view endpoint) {
  int port = 0;
  if (absl::StartsWith(endpoint, "tcp://") && absl::SimpleAtoi(endpoint.substr(endpoint.rfind(':') + 1), &port)) {
    return file.family != AF_UNIX && (file.local_port == port || file.remote_port == port);
  }
  if (!absl::ConsumePrefix(&endpoint, "ipc://") || file.family != AF_UNIX) return false;
  const std::map<uint64_t, std::string>& paths = PathsByInode(job, process);
  const auto has_path = [&](uint64_t inode) { return paths.contains(inode) && paths.at(inode) == endpoint; };
  return has_path(file.inode) || has_path(file.peer_inode);
}

}  // namespace

// It keeps its last endpoint in a string, and all of them as the keys of a map.
std::optional<Socket> ReadSocket(Memory& memory, Rtti& rtti, Address address) {
  const std::string name = LooksLikePointer(address) ? DemangleType(rtti.TypeOf(address)) : "";
  absl::string_view type = name;
  if (!absl::ConsumePrefix(&type, "zmq::") || !absl::ConsumeSuffix(&type, "_t") ||
      !IsOneOf(type, {"pair", "pub", "sub", "req", "rep", "dealer", "router", "pull", "push", "xpub", "xsub"})) {
    return std::nullopt;
  }
  Socket socket{std::string(type)};
  const std::vector<uint64_t> words = memory.Words(address, kSocketWords);
  std::vector<Address> nodes;
  for (size_t i = 0; i < words.size() && !AddEndpointAt(memory, address + 8 * i, socket); ++i) {
    // The root of a map points back into it.
    if (LooksLikePointer(words[i]) && memory.Follow(words[i], 8) == address + 8 * i - 8) nodes.push_back(words[i]);
  }
  for (size_t i = 0; i < std::min(nodes.size(), kMaxEndpoints); ++i) {
    if (nodes[i] == 0 || !AddEndpointAt(memory, nodes[i] + kNodeKey, socket)) continue;
    nodes.insert(nodes.end(), {memory.Follow(nodes[i], kNodeLeft), memory.Follow(nodes[i], kNodeRight)});
  }
  return socket;
}

Peers PeersOf(const JobView& job, const ProcessView& process, const Socket& socket) {
  const Descriptors& descriptors = Descriptors::Of(job);
  Peers peers{.in_process = socket.endpoints.empty()};
  for (const std::string& endpoint : socket.endpoints) {
    peers.in_process = peers.in_process || !StartsWithAny(endpoint, {"tcp://", "ipc://"});
    for (const file_record* file : descriptors.SocketsOf(process.pid())) {
      if (!Serves(job, process, *file, endpoint)) continue;
      peers.bound = peers.bound || file->state == TCP_LISTEN;
      if (file->state != TCP_ESTABLISHED) continue;
      for (Party& party : descriptors.OtherEnd(*file, Direction::kWrite)) peers.parties.insert(std::move(party));
    }
  }
  return peers;
}

}  // namespace torchbpf::zeromq

#include "runtimes/ipc/descriptors.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/str_split.h"
#include "base/text.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxMountTableSize = 8 << 20;

in6_addr RemoteAddress(const file_record& file) {
  in6_addr address{};
  std::memcpy(&address, file.remote_address, sizeof address);
  return address;
}

bool IsLoopback(const file_record& file) {
  const in6_addr address = RemoteAddress(file);
  return IN6_IS_ADDR_LOOPBACK(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

std::string RemoteName(const file_record& file) {
  const in6_addr address = RemoteAddress(file);
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (IN6_IS_ADDR_V4MAPPED(&address)) {
    return absl::StrCat(inet_ntop(AF_INET, &address.s6_addr[12], text.data(), text.size()), ":", file.remote_port);
  }
  return absl::StrCat("[", inet_ntop(AF_INET6, &address, text.data(), text.size()), "]:", file.remote_port);
}

bool AreTcpPeers(const file_record& near, const file_record& far) {
  return far.remote_port == near.local_port && std::ranges::equal(far.local_address, near.remote_address) &&
         std::ranges::equal(far.remote_address, near.local_address) &&
         (far.net_namespace == near.net_namespace || !IsLoopback(near));
}

std::string LinkOf(int tid, const file_record& file) { return ReadLink(ProcPath(tid, absl::StrCat("fd/", file.fd))); }

}  // namespace

const Descriptors& Descriptors::Of(Scene& scene) {
  auto& descriptors = scene.states.Get<Descriptors>();
  descriptors.Refresh(scene);
  return descriptors;
}

std::vector<const file_record*> Descriptors::ConnectionsOf(int pid) const {
  std::vector<const file_record*> connections;
  for (auto file = files_.lower_bound({pid, 0}); file != files_.end() && file->first.first == pid; ++file) {
    if (file->second.remote_port != 0 && file->second.state == TCP_ESTABLISHED) connections.push_back(&file->second);
  }
  return connections;
}

void Descriptors::Refresh(Scene& scene) {
  if (std::exchange(listed_at_, scene.now) == scene.now) return;
  by_inode_.clear();
  by_local_port_.clear();
  files_.clear();
  for (const file_record& record : scene.list_files()) {
    const auto [slot, is_new] = files_.try_emplace({record.pid, record.fd}, record);
    if (!is_new) continue;
    by_inode_.emplace(record.inode, &slot->second);
    if (record.remote_port != 0) by_local_port_.emplace(record.local_port, &slot->second);
  }
}

const file_record* Descriptors::Find(int pid, int fd) const {
  const auto found = files_.find({pid, fd});
  return found != files_.end() ? &found->second : nullptr;
}

std::vector<const file_record*> Descriptors::WithInode(uint32_t device, uint64_t inode) const {
  std::vector<const file_record*> files;
  for (auto [file, end] = by_inode_.equal_range(inode); file != end; ++file) {
    if (file->second->device == device) files.push_back(file->second);
  }
  return files;
}

std::vector<const file_record*> Descriptors::PeersOf(const file_record& file, Direction direction) const {
  std::vector<const file_record*> peers;
  if (S_ISFIFO(file.mode)) {
    peers = WithInode(file.device, file.inode);
    const uint32_t needed = direction == Direction::kRead ? FILE_WRITABLE : FILE_READABLE;
    std::erase_if(peers, [needed](const file_record* peer) { return (peer->flags & needed) == 0; });
  } else if (file.peer_inode != 0) {
    peers = WithInode(file.device, file.peer_inode);
  } else if (file.remote_port != 0) {
    for (auto [peer, end] = by_local_port_.equal_range(file.remote_port); peer != end; ++peer) {
      if (AreTcpPeers(file, *peer->second)) peers.push_back(peer->second);
    }
  }
  return peers;
}

std::vector<Party> Descriptors::OtherEnd(const file_record& file, Direction direction) const {
  std::set<Party> parties;
  bool only_itself = true;
  for (const file_record* peer : PeersOf(file, direction)) {
    const int pid = static_cast<int>(peer->pid);
    only_itself = only_itself && peer->pid == file.pid;
    parties.insert((peer->flags & FILE_OF_STRANGER) != 0 ? Stranger(pid) : Party{Party::Kind::kProcess, pid, 0, ""});
  }
  // A process that reads from itself is how event loops wait for signals, and anyone may yet open a named pipe.
  const bool named = S_ISFIFO(file.mode) && absl::StartsWith(LinkOf(static_cast<int>(file.pid), file), "/");
  if (parties.empty() || (direction == Direction::kRead && (only_itself || named))) {
    parties.insert({Party::Kind::kOutside, 0, 0, ""});
  }
  return {parties.begin(), parties.end()};
}

std::string DescribeFile(int tid, const file_record& file) {
  if (S_ISSOCK(file.mode)) {
    if (file.family == AF_UNIX) return "a unix socket";
    if (file.state == TCP_LISTEN) return absl::StrCat("port ", file.local_port);
    return file.remote_port != 0 ? "the connection to " + RemoteName(file) : "a socket";
  }
  std::string link = LinkOf(tid, file);
  if (!absl::StartsWith(link, "pipe:")) return link;
  return file.fd <= STDERR_FILENO ? absl::StrCat("the pipe on its std", std::array{"in", "out", "err"}.at(file.fd))
                                  : "a pipe";
}

std::string DescribePath(int tid, const std::string& path, std::string& mount) {
  std::string absolute = absl::StartsWith(path, "/") ? path : ReadLink(ProcPath(tid, "cwd")) + "/" + path;
  std::string type;
  const std::string table = ReadFile(ProcPath(tid, "mounts"), kMaxMountTableSize).value_or("");
  for (const absl::string_view line : absl::StrSplit(table, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ');
    if (fields.size() < 3 || fields[1].size() < mount.size()) continue;
    if (fields[1] != "/" && !absl::StartsWith(absolute + "/", absl::StrCat(fields[1], "/"))) continue;
    mount = std::string(fields[1]);
    type = std::string(fields[2]);
  }
  return mount.empty() ? absolute : absl::StrCat(absolute, " (", type, " mount ", mount, ")");
}

}  // namespace torchbpf

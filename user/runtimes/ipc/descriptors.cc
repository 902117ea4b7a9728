#include "runtimes/ipc/descriptors.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "process/mounts.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

in6_addr AddressAt(const uint8_t* bytes) {
  in6_addr address{};
  std::memcpy(&address, bytes, sizeof address);
  return address;
}

bool IsLoopback(const file_record& file) {
  const in6_addr address = AddressAt(file.remote_address);
  return IN6_IS_ADDR_LOOPBACK(&address) || (IN6_IS_ADDR_V4MAPPED(&address) && address.s6_addr[12] == IN_LOOPBACKNET);
}

std::string NameOfEnd(const uint8_t* bytes, uint16_t port) {
  const in6_addr address = AddressAt(bytes);
  std::array<char, INET6_ADDRSTRLEN> text{};
  if (IN6_IS_ADDR_V4MAPPED(&address)) {
    return absl::StrCat(inet_ntop(AF_INET, &address.s6_addr[12], text.data(), text.size()), ":", port);
  }
  return absl::StrCat("[", inet_ntop(AF_INET6, &address, text.data(), text.size()), "]:", port);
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

std::vector<const file_record*> Descriptors::Outbound() const {
  std::vector<const file_record*> connections;
  for (const auto& [id, file] : files_) {
    const bool open = file.remote_port != 0 && (file.state == TCP_ESTABLISHED || file.state == TCP_SYN_SENT);
    if (!open || (file.flags & FILE_OF_STRANGER) != 0 || IsLoopback(file)) continue;
    const auto watched = [](const file_record* peer) { return (peer->flags & FILE_OF_STRANGER) == 0; };
    if (std::ranges::none_of(PeersOf(file, Direction::kWrite), watched)) connections.push_back(&file);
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
    parties.insert({.kind = Party::Kind::kOutside,
                    .connection = parties.empty() && file.remote_port != 0 ? DescribeConnection(file).Ends() : ""});
  }
  return {parties.begin(), parties.end()};
}

Connection DescribeConnection(const file_record& file) {
  return {.pid = static_cast<int>(file.pid),
          .local = NameOfEnd(file.local_address, file.local_port),
          .remote = NameOfEnd(file.remote_address, file.remote_port),
          .sent = file.sent,
          .received = file.received,
          .unanswered = (file.flags & FILE_UNANSWERED) != 0};
}

std::string DescribeFile(int tid, const file_record& file) {
  if (S_ISSOCK(file.mode)) {
    if (file.family == AF_UNIX) return "a unix socket";
    if (file.state == TCP_LISTEN) return absl::StrCat("port ", file.local_port);
    return file.remote_port != 0 ? "the connection to " + NameOfEnd(file.remote_address, file.remote_port) : "a socket";
  }
  std::string link = LinkOf(tid, file);
  if (!absl::StartsWith(link, "pipe:")) return link;
  return file.fd <= STDERR_FILENO ? absl::StrCat("the pipe on its std", std::array{"in", "out", "err"}.at(file.fd))
                                  : "a pipe";
}

std::string DescribePath(int tid, const std::string& path, std::string& mount) {
  std::string absolute = absl::StartsWith(path, "/") ? path : ReadLink(ProcPath(tid, "cwd")) + "/" + path;
  const Mount holder = MountOfPath(tid, absolute);
  mount = holder.point;
  return mount.empty() ? absolute : absl::StrCat(absolute, " (", holder.type, " mount ", mount, ")");
}

}  // namespace torchbpf

#include "runtimes/ipc/descriptors.h"

#include <arpa/inet.h>
#include <netinet/tcp.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/text.h"
#include "runtimes/owners.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr Nanos kListenerLasts = 60 * kSecond;
constexpr Nanos kListenerComesWithin = 2 * kSecond;

struct Listening {
  bool listens = false;
  Nanos asked_at = 0;
};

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

}  // namespace

const Descriptors& Descriptors::Of(const JobView& job) {
  auto& descriptors = job.states.Get<Descriptors>();
  descriptors.Refresh(job);
  return descriptors;
}

std::vector<const file_record*> Descriptors::FilesOf(int pid) const {
  std::vector<const file_record*> files;
  for (auto file = files_.lower_bound({pid, 0}); file != files_.end() && file->first.first == pid; ++file) {
    files.push_back(&file->second);
  }
  return files;
}

std::vector<const file_record*> Descriptors::SocketsOf(int pid) const {
  std::vector<const file_record*> sockets = FilesOf(pid);
  std::erase_if(sockets, [](const file_record* file) { return !S_ISSOCK(file->mode); });
  return sockets;
}

std::vector<const file_record*> Descriptors::ConnectionsOf(int pid) const {
  std::vector<const file_record*> connections = SocketsOf(pid);
  std::erase_if(connections,
                [](const file_record* file) { return file->remote_port == 0 || file->state != TCP_ESTABLISHED; });
  return connections;
}

std::vector<const file_record*> Descriptors::Outbound(bool between_containers) const {
  std::vector<const file_record*> connections;
  for (const auto& [id, file] : files_) {
    const bool open = file.remote_port != 0 && (file.state == TCP_ESTABLISHED || file.state == TCP_SYN_SENT);
    if (!open || (file.flags & FILE_OF_UNWATCHED) != 0 || IsLoopback(file)) continue;
    const auto beside_it = [&, &near = file](const file_record* peer) {
      return (peer->flags & FILE_OF_UNWATCHED) == 0 &&
             (!between_containers || peer->net_namespace == near.net_namespace);
    };
    if (std::ranges::none_of(PeersOf(file, Direction::kWrite), beside_it)) connections.push_back(&file);
  }
  return connections;
}

void Descriptors::Refresh(const JobView& job) {
  if (std::exchange(listed_at_, job.now) == job.now) return;
  last_shared_.reset();
  by_inode_.clear();
  by_local_port_.clear();
  files_.clear();
  listeners_.clear();
  listening_pids_.clear();
  target_ = &job.target;
  const absl::StatusOr<std::vector<file_record>> listed = job.target.ListFiles();
  if (!listed.ok()) return job.AddGap({GapCode::kFilesUnreadable, std::string(listed.status().message())});
  for (const file_record& record : *listed) {
    if ((record.flags & FILE_REST_SKIPPED) != 0) {
      const auto pid = static_cast<int>(record.pid);
      job.AddGap({GapCode::kInspectionCutShort,
                  absl::StrCat("the job has too many descriptors for one inspection, and those of pid ", pid,
                               " were not listed"),
                  pid});
      continue;
    }
    const auto [slot, is_new] = files_.try_emplace({record.pid, record.fd}, record);
    if (!is_new) continue;
    by_inode_.emplace(record.inode, &slot->second);
    if (S_ISSOCK(record.mode) && record.state == TCP_LISTEN) {
      listeners_.emplace(std::pair(record.net_namespace, record.local_port), &slot->second);
      listening_pids_.insert(static_cast<int>(record.pid));
    }
    if (record.remote_port != 0) by_local_port_.emplace(record.local_port, &slot->second);
  }
}

bool Descriptors::Listens(const JobView& job, const ProcessView& process) {
  auto& known = process.State<Listening>();
  if (known.asked_at == 0 || job.now - known.asked_at > (known.listens ? kListenerLasts : kListenerComesWithin) ||
      job.states.Get<Descriptors>().listed_at_ == job.now) {
    known = {Of(job).listening_pids_.contains(process.pid()), job.now};
  }
  return known.listens;
}

// The listener may have been closed since, but the kernel gives no client so low a port.
bool Descriptors::WasAccepted(const file_record& file) const {
  return listeners_.contains({file.net_namespace, file.local_port}) ||
         (file.local_port < kUsualFirstFreePort && file.remote_port > file.local_port);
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
    // Until the server accepts it, the other end is in its listener's queue.
    const bool queued = peers.empty() && file.state == TCP_ESTABLISHED && IsLoopback(file);
    for (auto [one, end] = listeners_.equal_range({file.net_namespace, file.remote_port}); queued && one != end;
         ++one) {
      peers.push_back(one->second);
    }
  }
  return peers;
}

std::vector<Party> Descriptors::OtherEnd(const file_record& file, Direction direction) const {
  const std::tuple end(file.device, file.inode, direction);
  if (last_shared_ && last_shared_->first == end) return last_shared_->second;
  std::set<Party> parties;
  bool only_itself = true;
  for (const file_record* peer : PeersOf(file, direction)) {
    const int pid = static_cast<int>(peer->pid);
    only_itself = only_itself && peer->pid == file.pid;
    parties.insert((peer->flags & FILE_OF_UNWATCHED) != 0 ? UnwatchedProcess(*target_, pid)
                                                          : Party{Party::Kind::kProcess, pid, 0, ""});
  }
  // A process that reads from itself is how event loops wait for signals, and anyone may yet open a named pipe.
  const bool named =
      S_ISFIFO(file.mode) &&
      absl::StartsWith(PathOfDescriptor(*target_, static_cast<int>(file.pid), static_cast<int>(file.fd)), "/");
  if (parties.empty() || (direction == Direction::kRead && (only_itself || named))) {
    parties.insert({.kind = Party::Kind::kOutside,
                    .connection = parties.empty() && file.remote_port != 0 ? DescribeConnection(file).Ends() : ""});
  }
  std::vector<Party> listed(parties.begin(), parties.end());
  if (listed.size() > 2) last_shared_ = {end, listed};
  return listed;
}

Connection DescribeConnection(const file_record& file) {
  return {.pid = static_cast<int>(file.pid),
          .local = NameOfEnd(file.local_address, file.local_port),
          .remote = NameOfEnd(file.remote_address, file.remote_port),
          .sent = file.sent,
          .received = file.received,
          .unanswered = (file.flags & FILE_UNANSWERED) != 0,
          .connecting = file.state == TCP_SYN_SENT};
}

std::string DescribeFile(const ThreadView& thread, const file_record& file) {
  if (S_ISSOCK(file.mode)) {
    if (file.family == AF_UNIX) return "a unix socket";
    if (file.state == TCP_LISTEN) return absl::StrCat("port ", file.local_port);
    return file.remote_port != 0 ? "the connection to " + NameOfEnd(file.remote_address, file.remote_port) : "a socket";
  }
  std::string link = PathOfDescriptor(*thread.process->target, thread.tid(), static_cast<int>(file.fd));
  if (!absl::StartsWith(link, "pipe:")) return link;
  return file.fd <= STDERR_FILENO ? absl::StrCat("the pipe on its std", std::array{"in", "out", "err"}.at(file.fd))
                                  : "a pipe";
}

std::string DescribePath(const ThreadView& thread, const std::string& path, std::string& mount) {
  std::string absolute = AbsolutePath(*thread.process->target, thread.tid(), path);
  const Mount holder = thread.process->target->MountOf(thread.tid(), absolute);
  mount = holder.point;
  return mount.empty() ? absolute : absl::StrCat(absolute, " (", holder.type, " mount ", mount, ")");
}

}  // namespace torchbpf

#include "host/proc_files.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <algorithm>
#include <set>

#include "base/files.h"
#include "base/text.h"
#include "base/time.h"
#include "host/socket_table.h"
#include "host/task_text.h"
#include "target/proc_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxDescriptors = 1 << 20;
constexpr size_t kMaxDescriptorsOfOthers = 1 << 16;
// Listing those takes at most one part in this many of the time.
constexpr int kRestPerListingOfOthers = 200;

// A main thread that has exited has no descriptors, though its process goes on.
int ThreadWithDescriptors(int pid) {
  if (!ReadLink(ProcPath(pid, "ns/net")).empty()) return pid;
  const std::vector<int> tids = NumberedEntries(ProcPath(pid, "task"), 2);
  return tids.empty() ? pid : tids.back();
}

void AddDescriptors(int pid, bool watched, size_t limit, std::vector<file_record>& files) {
  constexpr int kMinorBits = 20;
  const std::string folder = ProcPath(watched ? ThreadWithDescriptors(pid) : pid, "fd/");
  for (const int fd : NumberedEntries(folder, limit - std::min(limit, files.size()))) {
    const std::string path = absl::StrCat(folder, fd);
    if (!watched && !StartsWithAny(ReadLink(path), {"pipe:", "socket:"})) continue;
    // Only what the kernel has at hand: the file's server may be dead. The link's own mode says how it was opened.
    struct statx file {};
    struct stat link {};
    if (statx(AT_FDCWD, path.c_str(), AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO | STATX_SIZE, &file) != 0 ||
        lstat(path.c_str(), &link) != 0) {
      continue;
    }
    files.push_back({.pid = static_cast<uint32_t>(pid),
                     .fd = static_cast<uint32_t>(fd),
                     .mode = file.stx_mode,
                     .flags = ((link.st_mode & S_IRUSR) != 0 ? uint32_t{FILE_READABLE} : 0) |
                              ((link.st_mode & S_IWUSR) != 0 ? uint32_t{FILE_WRITABLE} : 0) |
                              (watched ? 0 : uint32_t{FILE_OF_UNWATCHED}),
                     .inode = file.stx_ino,
                     .sent = S_ISREG(file.stx_mode) ? file.stx_size : 0,
                     .device = file.stx_dev_major << kMinorBits | file.stx_dev_minor});
  }
}

uint32_t NetworkOf(int tid) {
  struct stat network {};
  stat(ProcPath(tid, "ns/net").c_str(), &network);
  return static_cast<uint32_t>(network.st_ino);
}

SocketTable SocketsOfJob(const std::map<int, Nanos>& watched) {
  std::map<uint32_t, int> networks;
  for (const auto& [pid, start] : watched) {
    const int tid = ThreadWithDescriptors(pid);
    if (const uint32_t network = NetworkOf(tid); network != 0) networks.emplace(network, tid);
  }
  SocketTable all;
  for (const auto& [network, tid] : networks) {
    for (auto& [inode, socket] : network == NetworkOf(getpid()) ? OwnSockets() : SocketsSeenBy(tid)) {
      if (socket.family != AF_UNIX) socket.net_namespace = network;
      all[inode] = socket;
    }
  }
  return all;
}

void DescribeSocket(const SocketTable& sockets, file_record& file) {
  const auto found = S_ISSOCK(file.mode) ? sockets.find(file.inode) : sockets.end();
  if (found == sockets.end()) return;
  const file_record own = std::exchange(file, found->second);
  std::tie(file.pid, file.fd, file.mode, file.inode, file.device) =
      std::tie(own.pid, own.fd, own.mode, own.inode, own.device);
  file.flags |= own.flags;
}

// Nothing shows how much has been taken out of a pipe. It may have been for as long as its readers read anything.
void EstimateDrained(std::vector<file_record>& files) {
  std::map<uint32_t, uint64_t> by_pid;
  std::map<uint64_t, uint64_t> by_inode;
  for (const file_record& file : files) {
    if ((!S_ISFIFO(file.mode) && file.family != AF_UNIX) || (file.flags & FILE_READABLE) == 0) continue;
    const auto [slot, is_new] = by_pid.try_emplace(file.pid);
    const std::string io = is_new ? ReadFile(ProcPath(static_cast<int>(file.pid), "io"), 4096).value_or("") : "";
    for (const int64_t bytes : NumbersOnLine(io, "rchar:")) slot->second = bytes;
    by_inode[file.inode] += slot->second;
  }
  for (file_record& file : files) {
    if (S_ISFIFO(file.mode)) file.drained = by_inode[file.inode];
    if (file.family == AF_UNIX && file.drained == 0) file.drained = by_inode[file.peer_inode];
  }
}

}  // namespace

absl::StatusOr<std::vector<file_record>> ProcFiles::List(const std::map<int, Nanos>& watched) {
  std::vector<file_record> files;
  for (const auto& [pid, start] : watched) AddDescriptors(pid, /*watched=*/true, kMaxDescriptors, files);
  if (files.size() == kMaxDescriptors) return absl::ResourceExhaustedError("the job has too many open files to list");
  if (const Nanos start = MonotonicNow(); start >= others_until_) {
    const Nanos before = ThreadCpuTime();
    others_.clear();
    for (const int pid : NumberedEntries("/proc", kMaxDescriptors)) {
      if (!watched.contains(pid) && pid != getpid()) AddDescriptors(pid, false, kMaxDescriptorsOfOthers, others_);
    }
    others_until_ = start + kRestPerListingOfOthers * (ThreadCpuTime() - before);
  }

  const SocketTable sockets = SocketsOfJob(watched);
  std::set<uint64_t> inodes;
  std::set<std::pair<uint16_t, uint16_t>> ports;
  for (file_record& file : files) {
    DescribeSocket(sockets, file);
    inodes.insert(S_ISFIFO(file.mode) ? file.inode : file.peer_inode);
    if (file.remote_port != 0) ports.emplace(file.remote_port, file.local_port);
  }
  for (file_record file : others_) {
    DescribeSocket(sockets, file);
    const bool other_end = inodes.contains(file.inode) || ports.contains({file.local_port, file.remote_port});
    if (other_end && !watched.contains(static_cast<int>(file.pid))) files.push_back(file);
  }
  EstimateDrained(files);
  return files;
}

}  // namespace torchbpf

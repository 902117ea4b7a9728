// The job's open files, and who holds the other end of each.
#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <tuple>
#include <vector>

#include "target/job_view.h"

namespace torchbpf {

inline constexpr int64_t kUsualFirstFreePort = 32768;

enum class Direction { kRead, kWrite };

class Descriptors {
 public:
  // Lists the files, at most once an inspection.
  static const Descriptors& Of(const JobView& job);

  std::vector<const file_record*> FilesOf(int pid) const;
  std::vector<const file_record*> SocketsOf(int pid) const;
  // Those that are established TCP connections.
  std::vector<const file_record*> ConnectionsOf(int pid) const;

  // The job's TCP connections, those being made too, whose other ends are not on this host, or with
  // `between_containers` not in the same network namespace.
  std::vector<const file_record*> Outbound(bool between_containers = false) const;

  // Whether the process has a listening socket. The answer may be a few seconds old.
  static bool Listens(const JobView& job, const ProcessView& process);

  // Whether a TCP connection was made by its other end.
  bool WasAccepted(const file_record& file) const;

  const file_record* Find(int pid, int fd) const;
  std::vector<const file_record*> WithInode(uint32_t device, uint64_t inode) const;

  // The descriptors of its other end.
  std::vector<const file_record*> PeersOf(const file_record& file, Direction direction) const;
  // Who could make `file` ready. Never empty: what cannot be followed is an outside party.
  std::vector<Party> OtherEnd(const file_record& file, Direction direction) const;

 private:
  void Refresh(const JobView& job);

  Target* target_ = nullptr;
  Nanos listed_at_ = -1;
  std::map<std::pair<int, int>, file_record> files_;
  std::multimap<uint64_t, const file_record*> by_inode_;
  std::multimap<uint16_t, const file_record*> by_local_port_;
  std::multimap<std::pair<uint32_t, uint16_t>, const file_record*> listeners_;  // By network namespace and port.
  std::set<int> listening_pids_;
  // The last answer of OtherEnd that had several processes. The workers of a pool all ask the same.
  mutable std::optional<std::pair<std::tuple<uint32_t, uint64_t, Direction>, std::vector<Party>>> last_shared_;
};

// Without its use.
Connection DescribeConnection(const file_record& file);

// "a pipe", "/data/shard-17.tar", "the connection to 10.0.0.7:29500".
std::string DescribeFile(const ThreadView& thread, const file_record& file);

// `path` as the thread would resolve it, with its mount: "/data/x (nfs4 mount /data)". `mount` gets the mount point.
std::string DescribePath(const ThreadView& thread, const std::string& path, std::string& mount);

}  // namespace torchbpf

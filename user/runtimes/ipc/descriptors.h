// The job's open files, and who holds the other end of each.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "runtimes/scene.h"

namespace torchbpf {

enum class Direction { kRead, kWrite };

class Descriptors {
 public:
  // Lists the files, at most once a look.
  static const Descriptors& Of(Scene& scene);

  std::vector<const file_record*> ConnectionsOf(int pid) const;

  // The job's TCP connections, those being made too, whose other ends are not on this host.
  std::vector<const file_record*> Outbound() const;

  const file_record* Find(int pid, int fd) const;
  std::vector<const file_record*> WithInode(uint32_t device, uint64_t inode) const;

  // Who could make `file` ready. Never empty: what cannot be followed is an outside party.
  std::vector<Party> OtherEnd(const file_record& file, Direction direction) const;

 private:
  void Refresh(Scene& scene);
  std::vector<const file_record*> PeersOf(const file_record& file, Direction direction) const;

  Nanos listed_at_ = -1;
  std::map<std::pair<int, int>, file_record> files_;
  std::multimap<uint64_t, const file_record*> by_inode_;
  std::multimap<uint16_t, const file_record*> by_local_port_;
};

// Without its use.
Connection DescribeConnection(const file_record& file);

// "a pipe", "/data/shard-17.tar", "the connection to 10.0.0.7:29500".
std::string DescribeFile(int tid, const file_record& file);

// `path` as thread `tid` would resolve it, with its mount: "/data/x (nfs4 mount /data)". `mount` gets the mount point.
std::string DescribePath(int tid, const std::string& path, std::string& mount);

}  // namespace torchbpf

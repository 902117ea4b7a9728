#include "capture/connections.h"

#include <algorithm>

#include "runtimes/ipc/descriptors.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxConnections = 8192;

// Gloo and NCCL let the kernel choose the ports at both ends, which a server for logs or data does not.
int64_t FirstFreePort(Target& target) {
  const std::vector<int64_t> range =
      NumbersOnLine(target.ReadKernelFile("/proc/sys/net/ipv4/ip_local_port_range", 256), "");
  return range.empty() ? kUsualFirstFreePort : std::min(range[0], kUsualFirstFreePort);
}

}  // namespace

std::vector<Connection> ListConnections(const JobView& job, const std::vector<Rank>& ranks) {
  const Descriptors& descriptors = Descriptors::Of(job);
  // Those between the job's own containers matter only if the network is at fault.
  std::vector<const file_record*> files = descriptors.Outbound(/*between_containers=*/true);
  if (std::ranges::none_of(files, [](const file_record* file) { return (file->flags & FILE_UNANSWERED) != 0; })) {
    files = descriptors.Outbound();
  }
  if (files.empty()) return {};
  // Both hosts rank a connection alike, so that they keep the same ones.
  std::ranges::stable_sort(files, {}, [](const file_record* file) {
    return std::pair((file->flags & FILE_UNANSWERED) == 0, (file->local_port ^ file->remote_port) & 0xfff);
  });
  files.resize(std::min(files.size(), kMaxConnections));
  std::map<int, std::optional<int>> store_ports;
  for (const Rank& rank : ranks) store_ports[rank.pid] = rank.job.port();
  const int64_t first_free = FirstFreePort(job.target);
  std::vector<Connection> connections;
  for (const file_record* file : files) {
    Connection& connection = connections.emplace_back(DescribeConnection(*file));
    const auto store = store_ports.find(connection.pid);
    if (store == store_ports.end()) continue;
    if (store->second == file->local_port || store->second == file->remote_port) {
      connection.use = Connection::Use::kStore;
    } else if (std::min(file->local_port, file->remote_port) >= first_free) {
      connection.use = Connection::Use::kRanks;
    }
  }
  return connections;
}

}  // namespace torchbpf

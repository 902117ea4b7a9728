#include "analysis/network.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"

namespace torchbpf {

std::string AddressOf(const std::string& end) {
  return std::string(absl::StripSuffix(absl::StripPrefix(absl::string_view(end).substr(0, end.rfind(':')), "["), "]"));
}

void AddBrokenLinks(const Job& job, Finding& finding) {
  std::set<int> pids;
  for (const Entry& waiter : finding.waiters) pids.insert(waiter.pid);
  absl::flat_hash_map<std::string, int> pid_at;
  for (const Connection& connection : job.look().connections) pid_at[AddressOf(connection.local)] = connection.pid;

  std::map<std::string, size_t> links_of_host;
  for (const Connection& connection : job.look().connections) {
    if (!IsBroken(connection) || !pids.contains(connection.pid)) continue;
    const std::string address = AddressOf(connection.remote);
    const int peer = connection.peer_pid != 0 ? connection.peer_pid : pid_at[address];
    const BrokenLink& link = finding.broken_links.emplace_back(
        BrokenLink{job.HostOf(connection.pid), peer != 0 ? job.HostOf(peer) : address, connection.local,
                   connection.remote, job.RankOf(connection.pid), job.RankOf(connection.peer_pid)});
    for (const std::string& host : std::set{link.host, link.peer_host}) ++links_of_host[host];
  }
  if (finding.broken_links.empty()) return;
  for (const auto& [host, links] : links_of_host) {
    if (links == finding.broken_links.size()) finding.suspect_hosts.push_back(host);
  }
  const std::string suspects = absl::StrJoin(finding.suspect_hosts, " and ");
  const std::string where = finding.suspect_hosts.empty()       ? absl::StrCat("among ", links_of_host.size(), " hosts")
                            : finding.suspect_hosts.size() == 1 ? "to or from " + suspects
                                                                : "between " + suspects;
  finding.cause = "network";
  absl::StrAppend(&finding.summary, "; no data gets through ", where);
  finding.advice = {absl::StrCat("The program is not at fault. Check the connection ", where,
                                 ": a link that is down, a firewall, or a host that has died.")};
}

}  // namespace torchbpf

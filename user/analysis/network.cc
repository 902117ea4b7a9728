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

std::vector<Cause> JoinBrokenLinks(const LookIndex& job, std::vector<Cause> stalls) {
  std::set<int> cut_off;
  for (const Connection& connection : job.look().connections) {
    if (IsBroken(connection)) cut_off.insert({connection.pid, connection.peer_pid});
  }
  const auto is_cut_off = [&](int index) {
    return job.Awaited(index) != nullptr && job.Awaited(index)->in_group && cut_off.contains(job.thread(index).pid);
  };
  std::vector<Cause> joined;
  std::map<StoreId, size_t> by_job;
  for (Cause& stall : stalls) {
    const auto waiter = std::ranges::find_if(stall.waiters, is_cut_off);
    size_t place = joined.size();
    if (stall.by_network && waiter != stall.waiters.end()) {
      place = by_job.try_emplace(job.look().groups[job.Awaited(*waiter)->in_group->group].job, place).first->second;
    }
    if (place == joined.size()) {
      joined.push_back(std::move(stall));
      continue;
    }
    Cause& whole = joined[place];
    const std::set<int> known(whole.waiters.begin(), whole.waiters.end());
    std::ranges::copy(stall.evidence, std::back_inserter(whole.evidence));
    std::ranges::copy_if(stall.waiters, std::back_inserter(whole.waiters),
                         [&](int index) { return !known.contains(index); });
  }
  return joined;
}

void AddBrokenLinks(const LookIndex& job, Finding& finding) {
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

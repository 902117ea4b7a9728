#include "analysis/network.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "base/host_list.h"
#include "base/id_set.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

// Whose the far ends of some connections are.
class Addresses {
 public:
  Addresses(const InspectionIndex& job, const std::vector<const Connection*>& connections) : job_(job) {
    for (const Connection* near : connections) by_address_[AddressOf(near->remote)] = by_end_[near->remote] = 0;
    for (const Connection& far : job.inspection().connections) {
      const auto address = by_address_.find(AddressOf(far.local));
      if (address == by_address_.end()) continue;
      address->second = by_end_[far.local] = far.pid;
    }
  }

  int PeerOf(const Connection& near) const { return near.peer_pid != 0 ? near.peer_pid : by_end_.at(near.remote); }

  // Its address, if there is no snapshot of it.
  std::string PeerHostOf(const Connection& near) const {
    const std::string address = AddressOf(near.remote);
    const int pid = PeerOf(near) != 0 ? PeerOf(near) : by_address_.at(address);
    return pid != 0 ? job_.HostOf(pid).str() : address;
  }

 private:
  const InspectionIndex& job_;
  absl::flat_hash_map<std::string, int> by_end_;
  absl::flat_hash_map<std::string, int> by_address_;
};

std::vector<const Connection*> UnansweredOf(const InspectionIndex& job, const Finding& finding) {
  IdSet waits;
  for (const Entry& waiter : finding.waiters) waits.Add(waiter.pid);
  std::vector<const Connection*> unanswered;
  for (const Connection& connection : job.inspection().connections) {
    if (IsBroken(connection) && waits.Has(connection.pid)) unanswered.push_back(&connection);
  }
  return unanswered;
}

std::vector<BrokenLink> ListLinks(const InspectionIndex& job, const Addresses& addresses,
                                  const std::vector<std::pair<int, int>>& undelivered,
                                  const std::vector<const Connection*>& unanswered) {
  std::vector<BrokenLink> links;
  std::map<std::pair<int, int>, size_t> without_ends;
  for (const auto& [from, to] : undelivered) {
    without_ends[{from, to}] = links.size();
    links.push_back({job.HostOf(from), job.HostOf(to), "", "", job.RankOf(from), job.RankOf(to)});
  }
  for (const Connection* connection : unanswered) {
    const int peer = addresses.PeerOf(*connection);
    const auto known = without_ends.extract({connection->pid, peer});
    BrokenLink& link = known ? links[known.mapped()] : links.emplace_back();
    link = {job.HostOf(connection->pid), addresses.PeerHostOf(*connection), connection->local,
            connection->remote,          job.RankOf(connection->pid),       job.RankOf(peer)};
  }
  return links;
}

// Returns where the links are, in words.
std::string NameSuspectHosts(Finding& finding) {
  std::map<std::string, size_t> links_of_host;
  for (const BrokenLink& link : finding.broken_links) {
    for (const std::string& host : std::set{link.host, link.peer_host}) ++links_of_host[host];
  }
  for (const auto& [host, links] : links_of_host) {
    if (links == finding.broken_links.size()) finding.suspect_hosts.push_back(host);
  }
  const std::string suspects = absl::StrJoin(finding.suspect_hosts, " and ");
  return finding.suspect_hosts.empty()       ? absl::StrCat("among ", links_of_host.size(), " hosts")
         : finding.suspect_hosts.size() == 1 ? "to or from " + suspects
                                             : "between " + suspects;
}

// NCCL's other connections, which carry signs of life, break too. Those that hold up the job are the news. Empty unless
// they have a rank in common.
std::string NameRanks(const InspectionIndex& job, const std::vector<std::pair<int, int>>& undelivered) {
  if (undelivered.empty()) return "";
  const auto name = [&](int pid) {
    return absl::StrCat(FormatRanks({job.RankOf(pid).value_or(0)}), " on ", job.HostOf(pid));
  };
  const auto is_common = [&](int pid) {
    return job.RankOf(pid) &&
           std::ranges::all_of(undelivered, [&](const auto& link) { return link.first == pid || link.second == pid; });
  };
  const auto [from, to] = undelivered[0];
  if (is_common(from) && is_common(to)) {
    return undelivered.size() == 1 ? absl::StrCat("from ", name(from), " to ", name(to))
                                   : absl::StrCat("between ", name(from), " and ", name(to));
  }
  return is_common(from) || is_common(to) ? "to or from " + name(is_common(from) ? from : to) : "";
}

// The ranks reach their store by the address that the user gave, and each other by an interface that the backend picks.
// Where the one has worked and the other never has, the difference between the two is the cause.
Advice AdviceForLinks(const InspectionIndex& job, const Addresses& addresses,
                      const std::vector<const Connection*>& unanswered, const std::string& where, Finding& finding) {
  const auto refused = std::ranges::find_if(
      unanswered, [](const Connection* one) { return one->connecting && one->use == Connection::Use::kRanks; });
  const auto works_beside = [&](const Connection& other) {
    return other.use == Connection::Use::kStore && !other.unanswered && !other.connecting &&
           job.HostOf(other.pid) == job.HostOf((*refused)->pid);
  };
  const std::vector<Connection>& all = job.inspection().connections;
  const auto store = refused != unanswered.end() ? std::ranges::find_if(all, works_beside) : all.end();
  if (store == all.end()) {
    return {"check_connection", {where}};
  }
  const std::string own = AddressOf((*refused)->local);
  const bool same_interface = std::ranges::any_of(
      all, [&](const Connection& other) { return works_beside(other) && AddressOf(other.local) == own; });
  finding.why.push_back(
      {absl::StrCat("The store's connection between ", store->local, " and ", store->remote,
                    " was made, but the ranks' own from ", own, " to ", (*refused)->remote, " was never answered"),
       "hardware"});
  if (same_interface) {
    return {"ports_closed", {addresses.PeerHostOf(**refused)}};
  }
  return {job.FindDevice((*refused)->pid) != nullptr ? "nccl_on_other_network" : "gloo_on_other_network",
          {job.HostOf(store->pid), AddressOf(store->local)}};
}

}  // namespace

std::vector<Cause> JoinBrokenLinks(const InspectionIndex& job, std::vector<Cause> stalls) {
  std::set<int> cut_off;
  for (const Connection& connection : job.inspection().connections) {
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
      place =
          by_job.try_emplace(job.inspection().groups[job.Awaited(*waiter)->in_group->group].job, place).first->second;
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

void AddBrokenLinks(const InspectionIndex& job, const std::vector<std::pair<int, int>>& undelivered, Finding& finding) {
  const std::vector<const Connection*> unanswered = UnansweredOf(job, finding);
  const Addresses addresses(job, unanswered);
  finding.broken_links = ListLinks(job, addresses, undelivered, unanswered);
  if (finding.broken_links.empty()) return;
  const std::string where = NameSuspectHosts(finding);
  finding.cause = "network";
  const std::string between_ranks = NameRanks(job, undelivered);
  absl::StrAppend(&finding.summary, "; no data gets through ", between_ranks.empty() ? where : between_ranks);
  finding.advice = {
      AdviceLine{Advice{"program_not_at_fault"}, AdviceForLinks(job, addresses, unanswered, where, finding)}};
}

}  // namespace torchbpf

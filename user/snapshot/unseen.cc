#include "snapshot/unseen.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/host_list.h"
#include "base/rank_text.h"
#include "snapshot/rank_index.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxHostsInCommand = 16;

// Gloo connects every rank to every other, so its connections show all the hosts. NCCL's show only the neighbours.
std::string CollectingCommand(const Inspection& inspection, const std::set<int>& pids, bool all_connected) {
  std::set<std::string> hosts;
  for (const Process& process : inspection.processes) {
    if (!pids.contains(process.pid)) continue;
    if (!process.slurm_job.empty() && std::ranges::all_of(process.slurm_job.str(), absl::ascii_isdigit)) {
      return "torchbpf gather --slurm-job " + process.slurm_job.str();
    }
    hosts.insert(process.host);
  }
  const size_t seen = hosts.size();
  for (const Connection& connection : inspection.connections) {
    if (connection.use == Connection::Use::kRanks && connection.peer_pid == 0 && pids.contains(connection.pid)) {
      hosts.insert(AddressOf(connection.remote));
    }
  }
  const bool known = all_connected && hosts.size() > seen && hosts.size() <= kMaxHostsInCommand &&
                     std::ranges::all_of(hosts, IsHostName);
  return "torchbpf gather --hosts " + (known ? absl::StrJoin(hosts, ",") : "HOST,HOST,...");
}

}  // namespace

std::map<StoreId, std::vector<int>> UnseenRanks(const Inspection& inspection) {
  const RankIndex ranks(inspection.ranks);
  absl::flat_hash_set<std::pair<absl::string_view, int>> listed;
  std::map<StoreId, std::vector<int>> unseen;
  for (const Group& group : inspection.groups) {
    for (const int rank : group.ranks) {
      if (ranks.Find(group.job, rank) == nullptr && listed.emplace(group.job.name(), rank).second) {
        unseen[group.job].push_back(rank);
      }
    }
  }
  return unseen;
}

std::vector<Gap> UnseenRankGaps(const Inspection& inspection) {
  std::vector<Gap> gaps;
  for (const auto& entry : UnseenRanks(inspection)) {
    const auto& [job, ranks] = entry;
    std::set<int> pids;
    for (const Rank& rank : inspection.ranks) {
      if (rank.job == job && rank.state != Rank::State::kGone && rank.pid != 0) pids.insert(rank.pid);
    }
    const bool on_device = std::ranges::any_of(
        inspection.groups, [&](const Group& group) { return group.job == entry.first && group.on_device; });
    const char* verb = ranks.size() == 1 ? " is" : " are";
    gaps.push_back(
        {.code = GapCode::kRankUnseen,
         .message = absl::StrCat("this is a partial view: ", FormatRanks(ranks), verb,
                                 inspection.origins ? " in none of the snapshots" : " elsewhere, or out of sight",
                                 ". To collect the whole job, run"),
         .pid = pids.empty() || inspection.origins ? 0 : *pids.begin(),
         .command = CollectingCommand(inspection, pids, !on_device)});
  }
  return gaps;
}

std::optional<Nanos> WaitForRanks(const Inspection& inspection, const Thread& thread) {
  if (!thread.wait || !thread.wait->must_end) return std::nullopt;
  const Resource& resource = inspection.resources[thread.wait->resource];
  if (!resource.in_group && !resource.on_device) return std::nullopt;
  return std::min(thread.wait->age_ns, resource.unchanged_ns.value_or(thread.wait->age_ns));
}

}  // namespace torchbpf

#include "analysis/hardware.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

// The waits for a GPU that nothing in the program explains.
std::vector<int> Unexplained(const Job& job, const Cause& cause) {
  std::vector<int> threads;
  std::ranges::copy_if(cause.waiters, std::back_inserter(threads), [&](int index) {
    const Standing* standing = job.StandingOf(index);
    return standing != nullptr && standing->kind == Standing::Kind::kAgreed && job.Awaited(index)->on_device;
  });
  return threads;
}

// Those that wait in a later operation only wait for these.
std::vector<int> UnfinishedRanks(const Job& job, const std::vector<int>& threads) {
  std::map<int, int64_t> oldest;
  for (const int index : threads) {
    const GroupWait& wait = *job.Awaited(index)->in_group;
    int64_t& sequence = oldest.try_emplace(wait.group, wait.operation.sequence).first->second;
    sequence = std::min(sequence, wait.operation.sequence);
  }
  std::set<int> ranks;
  for (const int index : threads) {
    const GroupWait& wait = *job.Awaited(index)->in_group;
    if (wait.operation.sequence == oldest[wait.group]) ranks.insert(wait.rank);
  }
  return {ranks.begin(), ranks.end()};
}

// Empty if the order and the sizes of the calls are known.
std::string LookAlikes(const Job& job, const GroupWait& wait) {
  const Group& group = job.look().groups[wait.group];
  const auto has_history = [](const Member& member) { return !member.completion_unknown || !member.recent.empty(); };
  if (!group.uncounted && std::ranges::all_of(group.members, has_history)) return "";
  const auto shared = std::ranges::count_if(job.look().groups, [&](const Group& other) {
    return other.on_device && other.job == group.job && std::ranges::count(other.ranks, wait.rank) > 0;
  });
  return absl::StrCat("There is no history of the calls, and without it a fault of the GPU or the network looks like ",
                      shared > 1 ? "two communicators used in opposite order, or like " : "",
                      "tensors of different sizes, or a send without its recv. To tell them apart, start the job "
                      "under 'torchbpf run'.");
}

}  // namespace

void AddHardware(const Job& job, const Cause& cause, Finding& finding) {
  const auto beyond_the_process = [&](int index) {
    const Resource* resource = job.Awaited(index);
    return resource != nullptr && (resource->in_group || resource->on_device);
  };
  if (std::ranges::any_of(cause.waiters, beyond_the_process) ||
      std::ranges::any_of(cause.culprits, beyond_the_process)) {
    finding.host_events = job.look().host_events;
  }
  const std::vector<int> threads = cause.by_network ? Unexplained(job, cause) : std::vector<int>();
  if (threads.empty()) return;
  finding.cause = "device";
  finding.unfinished_ranks = UnfinishedRanks(job, threads);
  absl::StrAppend(&finding.summary, "; ", FormatRanks(finding.unfinished_ranks), " did not finish");

  std::set<std::string> versions;
  for (const int index : threads) {
    const Device* device = job.FindDevice(job.thread(index).pid);
    if (device != nullptr && !device->nccl_version.empty()) versions.insert(" " + device->nccl_version);
  }
  finding.advice = {absl::StrCat("The program's calls agree, so look at the GPU, the network or NCCL",
                                 absl::StrJoin(versions, " and"), ", beginning with ",
                                 FormatRanks(finding.unfinished_ranks),
                                 ". A kernel that never ends does this too; 'torchbpf run --cupti' names it.")};
  if (std::string doubt = LookAlikes(job, *job.Awaited(threads[0])->in_group); !doubt.empty()) {
    finding.advice.push_back(std::move(doubt));
  }
}

}  // namespace torchbpf

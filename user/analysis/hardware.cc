#include "analysis/hardware.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/describe.h"
#include "analysis/operations.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

// The waits for a GPU that nothing in the program explains.
std::vector<int> Unexplained(const LookIndex& job, const Cause& cause) {
  std::vector<int> threads;
  std::ranges::copy_if(cause.waiters, std::back_inserter(threads), [&](int index) {
    const OperationStatus* status = job.StatusOf(index);
    return status != nullptr && status->kind == OperationStatus::Kind::kAgreed && job.Awaited(index)->on_device;
  });
  return threads;
}

// Those that wait in a later operation only wait for these.
std::vector<int> UnfinishedRanks(const LookIndex& job, const std::vector<int>& threads) {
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

// What has to agree for an operation to end. A reduction's operator is left out: if that differs, only the result does.
enum class Argument { kOperations, kSizes, kDtypes, kRoots, kSplits };
struct ArgumentRow {
  const char* name;
  const char* look_alike;
};
constexpr auto kArguments = std::to_array<ArgumentRow>({{"operations", "different operations"},
                                                        {"sizes", "tensors of different sizes"},
                                                        {"dtypes", "different dtypes"},
                                                        {"roots", "different roots"},
                                                        {"splits", "splits that do not match"}});

void AddNotCompared(const Group& group, const Operation& awaited, std::set<Argument>& missing) {
  using enum CollectiveKind;
  if (awaited.kind == kDestroy) return;
  if (IsTransfer(awaited)) {
    missing.insert({Argument::kSizes, Argument::kDtypes});
    return;
  }
  for (const Member& member : group.members) {
    const Operation* operation = FindOperation(member, awaited.sequence, /*also_recent=*/true);
    if (group.uncounted || operation == nullptr || operation->kind == kAny) {
      missing.insert({Argument::kOperations, Argument::kSizes});
    } else if (operation->kind == kAllToAll) {
      missing.insert(Argument::kSplits);
    } else if (operation->kind != kBarrier) {
      if (!operation->count) missing.insert(Argument::kSizes);
      if (operation->dtype.empty()) missing.insert(Argument::kDtypes);
      if (!operation->root && operation->kind.IsOneOf({kBroadcast, kReduce, kGather, kScatter})) {
        missing.insert(Argument::kRoots);
      }
    }
  }
}

std::set<Argument> NotCompared(const LookIndex& job, const std::vector<int>& threads) {
  std::set<Argument> missing;
  std::set<int> seen;
  for (const int index : threads) {
    const GroupWait& wait = *job.Awaited(index)->in_group;
    if (seen.insert(job.ResourceOf(index)).second) {
      AddNotCompared(job.look().groups[wait.group], wait.operation, missing);
    }
  }
  return missing;
}

std::string LookAlikes(const LookIndex& job, const GroupWait& wait, const std::set<Argument>& missing,
                       Finding& finding) {
  std::vector<std::string> look_alikes;
  const Group& group = job.look().groups[wait.group];
  const auto shared = std::ranges::count_if(job.look().groups, [&](const Group& other) {
    return other.on_device && other.job == group.job && std::ranges::count(other.ranks, wait.rank) > 0;
  });
  const bool no_history = missing.contains(Argument::kOperations);
  if (no_history && shared > 1) look_alikes.emplace_back("two communicators used in opposite order");
  for (const Argument argument : missing) {
    finding.not_compared.emplace_back(kArguments.at(static_cast<size_t>(argument)).name);
    look_alikes.emplace_back(kArguments.at(static_cast<size_t>(argument)).look_alike);
  }
  if (no_history) look_alikes.emplace_back("a send without its recv");
  return absl::StrCat(
      "The ranks' ", InWords(finding.not_compared, "and"),
      " could not be compared, and a fault of the hardware looks like ", InWords(look_alikes, "or"),
      ". Rule that out first",
      no_history || missing.contains(Argument::kRoots) ? ", by starting the job under 'torchbpf run'" : "", ". Then ");
}

// An error does not end the operation, so the job waits on until a watchdog or a timeout acts.
void AddErrors(const LookIndex& job, const Cause& cause, Finding& finding) {
  std::map<std::string, std::set<int>> ranks_by_error;
  for (const std::vector<int>* threads : {&cause.culprits, &cause.waiters}) {
    for (const int index : *threads) {
      const Device* device = job.FindDevice(job.thread(index).pid);
      const std::optional<int> rank = job.RankOf(job.thread(index).pid);
      if (device == nullptr || !rank) continue;
      for (const Communicator& communicator : device->communicators) {
        if (!communicator.error.empty()) ranks_by_error[communicator.error].insert(*rank);
      }
    }
  }
  for (const auto& [error, ranks] : ranks_by_error) {
    finding.advice.push_back(absl::StrCat("NCCL has the error ", error, " on ",
                                          FormatRanks({ranks.begin(), ranks.end()}),
                                          ". With NCCL_DEBUG=WARN, the log there says more."));
  }
}

bool IsUnrecorded(const LookIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  return resource != nullptr && resource->on_device && resource->in_group &&
         resource->in_group->operation == Operation{.kind = CollectiveKind::kAny} &&
         !job.look().groups[resource->in_group->group].uncounted;
}

bool AnyLoads(const LookIndex& job, const std::vector<int>& threads) {
  return std::ranges::any_of(threads, [&](int index) { return job.Awaited(index)->on_device->loads; });
}

// Where only launches are known, the collective may be over, and the ranks in a kernel that waits for the others.
std::string OrTheyWaitUnrecorded(const LookIndex& job, const std::vector<int>& threads) {
  std::set<int> waiting;
  for (const int index : threads) waiting.insert(job.Awaited(index)->in_group->rank);
  const GroupWait& wait = *job.Awaited(threads[0])->in_group;
  std::vector<int> others;
  for (const Member& member : job.look().groups[wait.group].members) {
    if (member.completion_unknown && !waiting.contains(member.rank)) others.push_back(member.rank);
  }
  if (others.empty() || IsTransfer(wait.operation)) return "";
  return absl::StrCat(" If the job has a custom all-reduce or symmetric memory, they may simply be waiting for ",
                      FormatRanks(others), ".");
}

void BlameDevice(const LookIndex& job, const std::vector<int>& threads, Finding& finding) {
  finding.cause = "device";
  finding.unfinished_ranks = UnfinishedRanks(job, threads);
  absl::StrAppend(&finding.summary, "; ", FormatRanks(finding.unfinished_ranks), " did not finish");

  std::set<std::string> versions;
  for (const int index : threads) {
    const Device* device = job.FindDevice(job.thread(index).pid);
    if (device != nullptr && !device->nccl_version.empty()) versions.insert(" " + device->nccl_version);
  }
  const std::set<Argument> missing = NotCompared(job, threads);
  std::string lead = missing.empty() ? "The program's calls agree, so "
                                     : LookAlikes(job, *job.Awaited(threads[0])->in_group, missing, finding);
  if (AnyLoads(job, threads)) {
    lead =
        "Loading a kernel waits for all that is queued on the GPU, so ranks that have posted a receive can hold each "
        "other up. Rule that out first, with CUDA_MODULE_LOADING=EAGER. Then ";
  }
  finding.advice = {absl::StrCat(lead, "look at the GPU, the network or NCCL", absl::StrJoin(versions, " and"),
                                 ", beginning with ", FormatRanks(finding.unfinished_ranks),
                                 ". A kernel that never ends does this too; 'torchbpf run --cupti' names it.",
                                 OrTheyWaitUnrecorded(job, threads))};
}

}  // namespace

std::string WhatAgrees(const LookIndex& job, const Cause& cause) {
  const std::vector<int> threads = Unexplained(job, cause);
  return NotCompared(job, threads).empty() && !AnyLoads(job, threads) ? "their calls agree" : "no rank is late";
}

void AddHardware(const LookIndex& job, const Cause& cause, Finding& finding) {
  const auto beyond_the_process = [&](int index) {
    const Resource* resource = job.Awaited(index);
    return resource != nullptr && (resource->in_group || resource->on_device);
  };
  if (std::ranges::none_of(cause.waiters, beyond_the_process) &&
      std::ranges::none_of(cause.culprits, beyond_the_process)) {
    return;
  }
  finding.host_events = job.look().host_events;
  const std::vector<int> threads = cause.by_network ? Unexplained(job, cause) : std::vector<int>();
  if (!threads.empty()) BlameDevice(job, threads, finding);
  if (std::ranges::any_of(cause.waiters, [&](int index) { return IsUnrecorded(job, index); })) {
    finding.advice.emplace_back(
        "No record shows what these ranks wait for, as with symmetric memory or a custom all-reduce. The late one is "
        "taken to be the one that does not wait.");
  }
  AddErrors(job, cause, finding);
}

}  // namespace torchbpf

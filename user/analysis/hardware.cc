#include "analysis/hardware.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/container/btree_set.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "analysis/describe.h"
#include "analysis/fault_location.h"
#include "analysis/network.h"
#include "analysis/operations.h"
#include "analysis/proxy_counters.h"
#include "base/id_set.h"
#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {
namespace {

// The waits for a GPU that nothing in the program explains.
std::vector<int> Unexplained(const InspectionIndex& job, const Cause& cause) {
  std::vector<int> threads;
  std::ranges::copy_if(cause.waiters, std::back_inserter(threads), [&](int index) {
    const OperationStatus* status = job.StatusOf(index);
    return status != nullptr && status->kind == OperationStatus::Kind::kAgreed && job.Awaited(index)->on_device;
  });
  return threads;
}

// Those that wait in a later operation only wait for these.
std::vector<int> InOldestOperation(const InspectionIndex& job, std::vector<int> threads) {
  std::map<int, int64_t> oldest;
  for (const int index : threads) {
    const GroupWait& wait = *job.Awaited(index)->in_group;
    int64_t& sequence = oldest.try_emplace(wait.group, wait.operation.sequence).first->second;
    sequence = std::min(sequence, wait.operation.sequence);
  }
  std::erase_if(threads, [&](int index) {
    const GroupWait& wait = *job.Awaited(index)->in_group;
    return wait.operation.sequence != oldest[wait.group];
  });
  return threads;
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
      if (!operation->root && HasRoot(*operation)) missing.insert(Argument::kRoots);
    }
  }
}

std::set<Argument> NotCompared(const InspectionIndex& job, const std::vector<int>& threads) {
  std::set<Argument> missing;
  std::set<int> seen;
  for (const int index : threads) {
    const GroupWait& wait = *job.Awaited(index)->in_group;
    if (seen.insert(job.ResourceOf(index)).second) {
      AddNotCompared(job.inspection().groups[wait.group], wait.operation, missing);
    }
  }
  return missing;
}

Advice LookAlikes(const InspectionIndex& job, const GroupWait& wait, const std::set<Argument>& missing,
                  Finding& finding) {
  std::vector<std::string> look_alikes;
  const Group& group = job.inspection().groups[wait.group];
  const auto shared = std::ranges::count_if(job.inspection().groups, [&](const Group& other) {
    return other.on_device && other.job == group.job && std::ranges::count(other.ranks, wait.rank) > 0;
  });
  const bool no_history = missing.contains(Argument::kOperations);
  if (no_history && shared > 1) look_alikes.emplace_back("two communicators used in opposite order");
  for (const Argument argument : missing) {
    finding.not_compared.emplace_back(kArguments.at(static_cast<size_t>(argument)).name);
    look_alikes.emplace_back(kArguments.at(static_cast<size_t>(argument)).look_alike);
  }
  if (no_history) look_alikes.emplace_back("a send without its recv");
  const bool run_helps = !group.uncounted && (no_history || missing.contains(Argument::kRoots));
  return {run_helps ? "rule_out_under_run" : "rule_out_look_alikes",
          {InWords(finding.not_compared, "and"), InWords(look_alikes, "or")}};
}

bool IsUnrecorded(const InspectionIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  return resource != nullptr && resource->on_device && resource->in_group &&
         resource->in_group->operation == Operation{.kind = CollectiveKind::kAny} &&
         !job.inspection().groups[resource->in_group->group].uncounted;
}

bool AnyLoads(const InspectionIndex& job, const std::vector<int>& threads) {
  return std::ranges::any_of(threads, [&](int index) { return job.Awaited(index)->on_device->loads; });
}

// Where only launches are known, the collective may be over, and the ranks in a kernel that waits for the others.
Advice OrTheyWaitUnrecorded(const InspectionIndex& job, const std::vector<int>& threads) {
  absl::btree_set<int> waiting;
  for (const int index : threads) waiting.insert(job.Awaited(index)->in_group->rank);
  const GroupWait& wait = *job.Awaited(threads[0])->in_group;
  std::vector<int> others;
  for (const Member& member : job.inspection().groups[wait.group].members) {
    if (member.completion_unknown && !waiting.contains(member.rank)) others.push_back(member.rank);
  }
  if (others.empty() || IsTransfer(wait.operation)) return {};
  return {"may_wait_unrecorded", {FormatRanks(others)}};
}

// A first collective on one host that never ends is the usual sign of GPUs that cannot reach each other over PCIe.
bool NothingHasFinishedOnOneHost(const InspectionIndex& job, const std::vector<int>& threads) {
  return !threads.empty() && std::ranges::all_of(threads, [&](int index) {
    const Device* device = job.FindDevice(job.thread(index).pid);
    const auto on_one_host = [](const Communicator& own) { return own.hosts == 1 && own.size > 1; };
    return job.Awaited(index)->in_group->operation.sequence == 1 && device != nullptr &&
           !device->communicators.empty() && std::ranges::all_of(device->communicators, on_one_host);
  });
}

AdviceLine WhereToLook(const InspectionIndex& job, const std::vector<int>& threads, const Finding& finding) {
  std::set<std::string> versions;
  for (const int index : threads) {
    const Device* device = job.FindDevice(job.thread(index).pid);
    if (device != nullptr && !device->nccl_version.empty()) versions.insert(" " + device->nccl_version.str());
  }
  const Advice kernel{"or_kernel_never_ends"};
  if (!finding.suspect_gpus.empty()) {
    return {Advice{finding.suspect_gpus.size() == 1 ? "inspect_gpu" : "inspect_gpus", {finding.suspect_hosts[0]}},
            kernel};
  }
  if (NothingHasFinishedOnOneHost(job, threads)) return {Advice{"suspect_gpu_path"}};
  AdviceLine line = {
      Advice{"inspect_hardware", {absl::StrJoin(versions, " and"), FormatRanks(finding.unfinished_ranks)}}};
  // Versions are compared as text, which holds from 2.10 to 2.99.
  if (!versions.empty() && *versions.begin() >= " 2.31") line.push_back({"run_nccl_diagnostics"});
  line.push_back(kernel);
  if (Advice unrecorded = OrTheyWaitUnrecorded(job, threads); !unrecorded.empty()) {
    line.push_back(std::move(unrecorded));
  }
  return line;
}

// Completes the summary.
std::string NameGpus(const InspectionIndex& job, const std::vector<int>& pids, Finding& finding) {
  std::vector<int> ranks;
  for (const int pid : pids) {
    const Device& device = *job.FindDevice(pid);
    finding.suspect_gpus.push_back({job.RankOf(pid), job.HostOf(pid), device.gpu, device.bus_id});
    if (job.RankOf(pid)) ranks.push_back(*job.RankOf(pid));
    if (std::ranges::count(finding.suspect_hosts, job.HostOf(pid).str()) == 0) {
      finding.suspect_hosts.push_back(job.HostOf(pid));
    }
  }
  const std::string& bus_id = finding.suspect_gpus[0].bus_id;
  return absl::StrCat("the GPU of ", pids.size() == 1 ? "" : "one of ", FormatRanks(ranks), " is stuck (",
                      absl::StrJoin(finding.suspect_hosts, ", "),
                      pids.size() > 1 || bus_id.empty() ? "" : ", " + bus_id, ")");
}

void BlameDevice(const InspectionIndex& job, const std::vector<int>& threads, const std::vector<int>& pids,
                 Finding& finding) {
  finding.cause = "device";
  absl::StrAppend(
      &finding.summary, "; ",
      pids.empty() ? FormatRanks(finding.unfinished_ranks) + " did not finish" : NameGpus(job, pids, finding));
  const std::set<Argument> missing = NotCompared(job, threads);
  Advice lead =
      missing.empty() ? Advice{"calls_agree"} : LookAlikes(job, *job.Awaited(threads[0])->in_group, missing, finding);
  if (AnyLoads(job, threads)) lead = {"rule_out_kernel_loading"};
  finding.advice = {WhereToLook(job, threads, finding)};
  finding.advice[0].insert(finding.advice[0].begin(), lead);
}

// Returns the processes whose GPU may be the one.
std::vector<int> BlameHardware(const InspectionIndex& job, const std::vector<int>& threads, Finding& finding) {
  IdSet ranks;
  std::vector<int> unfinished;
  for (const int index : InOldestOperation(job, threads)) {
    if (const int rank = job.Awaited(index)->in_group->rank; ranks.Add(rank)) finding.unfinished_ranks.push_back(rank);
    unfinished.push_back(job.thread(index).pid);
  }
  std::ranges::sort(finding.unfinished_ranks);
  const FaultLocation fault = LocateFault(job, threads, unfinished, NotCompared(job, threads).empty());
  AddBrokenLinks(job, fault.links, finding);
  const bool by_link = !finding.broken_links.empty();
  if (!by_link || !fault.links.empty()) {
    for (auto text = fault.why.rbegin(); text != fault.why.rend(); ++text) {
      finding.why.insert(finding.why.begin(), {*text, "hardware"});
    }
  }
  if (by_link || threads.empty()) return {};
  BlameDevice(job, threads, fault.pids, finding);
  return fault.pids;
}

// Those about the suspect come first. ACS and the IOMMU are on in many hosts that work.
void AddHostEvents(const InspectionIndex& job, const std::vector<int>& suspects, bool with_obstacles,
                   Finding& finding) {
  std::ranges::copy_if(job.inspection().host_events, std::back_inserter(finding.host_events),
                       [&](const HostEvent& event) {
                         return with_obstacles || !IsOneOf(event.kind, {"acs", "iommu"});
                       });
  std::ranges::stable_sort(finding.host_events, std::greater(), [&](const HostEvent& event) {
    return std::pair(std::ranges::any_of(suspects, [&](int pid) { return IsAboutGpuOf(job, event, pid); }),
                     std::ranges::count(finding.suspect_hosts, event.host));
  });
}

}  // namespace

std::string WhatAgrees(const InspectionIndex& job, const Cause& cause) {
  const std::vector<int> threads = Unexplained(job, cause);
  return NotCompared(job, threads).empty() && !AnyLoads(job, threads) ? "their calls agree" : "no rank is late";
}

void AddHardware(const InspectionIndex& job, const Cause& cause, Finding& finding) {
  const auto beyond_the_process = [&](int index) {
    const Resource* resource = job.Awaited(index);
    return resource != nullptr && (resource->in_group || resource->on_device);
  };
  if (std::ranges::none_of(cause.waiters, beyond_the_process) &&
      std::ranges::none_of(cause.culprits, beyond_the_process)) {
    return;
  }
  const std::vector<int> threads = cause.by_network ? Unexplained(job, cause) : std::vector<int>();
  const std::vector<int> suspects = cause.by_network ? BlameHardware(job, threads, finding) : std::vector<int>();
  AddHostEvents(job, suspects, NothingHasFinishedOnOneHost(job, threads), finding);
  if (std::ranges::any_of(cause.waiters, [&](int index) { return IsUnrecorded(job, index); })) {
    finding.advice.push_back({Advice{"wait_unrecorded"}});
  }
}

void AddNcclErrors(const InspectionIndex& job, const Cause& cause, Finding& finding) {
  std::map<std::string, std::set<int>> ranks_by_error;
  for (const std::vector<int>* threads : {&cause.culprits, &cause.waiters}) {
    for (const int index : *threads) {
      const Device* device = job.FindDevice(job.thread(index).pid);
      const std::optional<int> rank = job.RankOf(job.thread(index).pid);
      if (device == nullptr || !rank) continue;
      for (const Communicator& communicator : device->communicators) {
        if (!communicator.error.empty()) ranks_by_error["has the error " + communicator.error.str()].insert(*rank);
        if (HasUnkeptError(communicator)) ranks_by_error["has given up a receive after an error"].insert(*rank);
      }
    }
  }
  for (const auto& [error, ranks] : ranks_by_error) {
    finding.advice.push_back({Advice{"nccl_error", {error, FormatRanks({ranks.begin(), ranks.end()})}}});
  }
}

}  // namespace torchbpf

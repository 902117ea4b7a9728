#include "monitor/ruling.h"

#include <algorithm>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "analysis/analysis.h"
#include "base/interpreter.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "monitor/own_processes.h"
#include "rules/user_code.h"
#include "snapshot/unseen.h"

namespace torchbpf {
namespace {

constexpr int kMaxAncestors = 64;

std::set<int> StoppedThreads(const Inspection& inspection) {
  std::set<int> tids;
  for (const Thread& thread : inspection.threads) {
    if (thread.state == ThreadState::kStopped) tids.insert(thread.tid);
  }
  return tids;
}

absl::flat_hash_map<int, int> ParentsIn(const Inspection& inspection) {
  absl::flat_hash_map<int, int> parents;
  for (const Process& process : inspection.processes) parents[process.pid] = process.parent_pid;
  return parents;
}

// The processes in which it holds up a main thread, the event loop of one, or a request. A launcher that merely
// outwaits stopped workers is not held up.
std::set<int> Sufferers(const Finding& finding, const std::set<int>& stopped) {
  const bool by_stop =
      std::ranges::any_of(finding.culprits, [&](const Entry& one) { return stopped.contains(one.tid); });
  std::set<int> pids;
  for (const Entry* entry : HeldUpIn(finding)) {
    const bool blocks_main_loop = entry->coroutine && std::ranges::count(finding.culprits, entry->pid, &Entry::tid) > 0;
    const bool counts =
        !entry->task.empty() || blocks_main_loop || (entry->tid == entry->pid && (entry->must_end || !by_stop));
    if (counts && !stopped.contains(entry->tid) && !finding.in_background) pids.insert(entry->pid);
  }
  return pids;
}

// Whether the process is only a helper of a server that waits for requests, and not for it.
bool IsBelowIdleServer(int pid, const std::set<int>& sufferers, const Report& report,
                       const absl::flat_hash_map<int, int>& parents) {
  for (int level = 0; level < kMaxAncestors && parents.contains(pid); ++level) {
    pid = parents.at(pid);
    const auto process = report.processes.find(pid);
    if (process != report.processes.end() && process->second.awaits_requests && !sufferers.contains(pid)) return true;
  }
  return false;
}

// A loop in Python shows whether it gets anywhere. One long call into a library, such as a solver's, does not.
bool ComputesOutOfSight(const Thread& thread) {
  if (!thread.busy || thread.wait) return false;
  if (!thread.stack || !thread.whole_stack) return true;
  const auto top = std::ranges::find_if_not(*thread.stack, [](const Frame& frame) {
    return !frame.python &&
           (IsInterpreter(Basename(frame.module)) || IsLibcPath(frame.module) || frame.module == "[vdso]");
  });
  return top == thread.stack->end() || !top->python;
}

bool AnyCulpritMayBeWorking(const Report& report, const Inspection& inspection) {
  std::set<int> culprits;
  for (const Finding& finding : report.findings) {
    for (const Entry& culprit : finding.culprits) culprits.insert(culprit.tid);
  }
  return std::ranges::any_of(inspection.threads, [&](const Thread& thread) {
    return culprits.contains(thread.tid) && ComputesOutOfSight(thread);
  });
}

// Empty if the whole job is in sight. torchrun's agents have no ranks by which a missing one could be known.
std::string WhatIsUnseen(const Report& report, const Inspection& inspection) {
  if (const auto unseen = UnseenRanks(inspection); !unseen.empty()) {
    return absl::StrCat(FormatRanks(unseen.begin()->second), " cannot be seen, and may be working");
  }
  const auto ranks = std::ranges::count(inspection.ranks, Rank::State::kLive, &Rank::state);
  if (std::ranges::any_of(inspection.resources, [&](const Resource& resource) {
        const bool in_doubt = resource.belief && !resource.in_group;
        return in_doubt && (resource.belief->agent || resource.belief->size > ranks);
      })) {
    return "it waits for other hosts to join, which may be working";
  }
  const auto gap = std::ranges::find(report.gaps, true, &Gap::could_hide_finding);
  return gap != report.gaps.end() ? "part of it cannot be seen: " + gap->message : "";
}

}  // namespace

bool IsSuspended(const Report& report, const Inspection& inspection) {
  if (std::ranges::count(inspection.threads, ThreadState::kTraced, &Thread::state) > 0) return true;
  const std::set<int> stopped = StoppedThreads(inspection);
  if (stopped.empty()) return false;
  const absl::flat_hash_map<int, int> parents = ParentsIn(inspection);
  const auto is_rank = [ranks = PidsOfRanks(inspection)](int pid) { return ranks.contains(pid); };
  return std::ranges::any_of(report.jobs, [&](const JobProgress& job) {
    return (job.has_finding || std::ranges::any_of(job.pids, std::cref(is_rank))) &&
           std::ranges::any_of(job.pids, [&](int pid) {
             return stopped.contains(pid) && parents.contains(pid) && !parents.contains(parents.at(pid));
           });
  });
}

Ruling RuleOn(const Report& report, const Inspection& inspection) {
  Ruling ruling{.ranks_unseen = !UnseenRanks(inspection).empty(), .quiet_ns = report.progress.quiet_ns};
  if (IsSuspended(report, inspection)) return ruling;
  const std::set<int> stopped = StoppedThreads(inspection);
  const absl::flat_hash_map<int, int> parents = ParentsIn(inspection);
  const std::set<int> ranks = PidsOfRanks(inspection);
  bool idle = true;
  for (const Finding& finding : report.findings) {
    const std::set<int> pids = Sufferers(finding, stopped);
    if (pids.empty()) continue;
    if (ruling.hang.empty()) ruling.hang = finding.summary;
    // torchrun listens and sleeps as a server does, but a rank is never a mere helper.
    idle = idle && std::ranges::all_of(pids, [&](int pid) {
             return !ranks.contains(pid) && IsBelowIdleServer(pid, pids, report, parents);
           });
  }
  for (const auto& [pid, process] : report.processes) {
    ruling.waited_ns = std::max(
        ruling.waited_ns,
        ruling.hang.empty() ? process.rank_wait_ns : std::max(process.longest_wait_ns, process.quiet_ns.value_or(0)));
  }
  if (ruling.hang.empty() && !ruling.ranks_unseen) return ruling;
  ruling.obstacle = WhatIsUnseen(report, inspection);
  if (!ruling.obstacle.empty()) return ruling;
  if (std::ranges::count(report.jobs, ProgressState::kMoving, &JobProgress::state) > 0) {
    ruling.obstacle = "part of it still moves";
  } else if (AnyCulpritMayBeWorking(report, inspection)) {
    ruling.obstacle = "its culprit uses the CPU in what may be one long native call, which could be work";
  } else if (idle) {
    ruling.obstacle = "the process that started those which hang is waiting for new work";
  }
  ruling.may_end = ruling.obstacle.empty();
  return ruling;
}

void RefuseForOthersRanks(Ruling& ruling) {
  if (ruling.ranks_unseen) return;
  ruling.may_end = false;
  ruling.ranks_unseen = true;
  if (!ruling.hang.empty()) ruling.obstacle = "some of its ranks were started elsewhere, and have given no share";
}

}  // namespace torchbpf

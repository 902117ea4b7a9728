#include "analysis/describe.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "analysis/advice.h"
#include "analysis/hardware.h"
#include "analysis/mismatches.h"
#include "analysis/network.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxNamed = 3;

std::string PidLabel(const Job& job, int pid) { return absl::StrCat("pid ", job.look().HostId(pid), job.OnHost(pid)); }

std::string ProcessLabel(const Job& job, int pid) {
  if (const std::optional<int> rank = job.RankOf(pid)) return FormatRanks({*rank});
  const Process* process = job.FindProcess(pid);
  return process != nullptr && !process->role.empty() ? absl::StrCat(process->role, " (", PidLabel(job, pid), ")")
                                                      : PidLabel(job, pid);
}

std::string Label(const Job& job, int pid, int tid) {
  if (tid == 0 || tid == pid) return pid != 0 ? ProcessLabel(job, pid) : "its holder";
  std::string label = absl::StrCat("thread ", job.look().HostId(tid));
  const int index = job.FindThread(tid);
  const Process* process = job.FindProcess(pid);
  if (index >= 0 && (process == nullptr || job.thread(index).name != process->name)) {
    // Python adds the target to a default name, and the location shows that anyway.
    const std::string& name = job.thread(index).name;
    absl::StrAppend(&label, " \"", absl::StartsWith(name, "Thread-") ? name.substr(0, name.find(' ')) : name, "\"");
  }
  if (job.look().processes.size() > 1 && pid != 0) {
    absl::StrAppend(&label, " of ", job.RankOf(pid) ? ProcessLabel(job, pid) : PidLabel(job, pid));
  }
  return label;
}

std::string Label(const Job& job, int index) { return Label(job, job.thread(index).pid, job.thread(index).tid); }

std::string GoneLabel(const Job& job, const Party& party) {
  if (party.rank) return FormatRanks({*party.rank});
  const Process* process = job.FindProcess(party.pid);
  const bool process_lives = process != nullptr && !process->zombie;
  const bool one_thread = party.tid == 0 && (process_lives || absl::StrContains(party.note, "fork"));
  return one_thread ? "a thread of " + PidLabel(job, party.pid) : Label(job, party.pid, party.tid);
}

std::string Listed(std::vector<std::string> names, absl::string_view conjunction) {
  if (names.size() > kMaxNamed) {
    const size_t others = names.size() - kMaxNamed + 1;
    names.resize(kMaxNamed - 1);
    names.push_back(Count(others, "other"));
  }
  if (names.size() < 2) return names.empty() ? "" : names[0];
  return absl::StrCat(absl::StrJoin(names.begin(), names.end() - 1, ", "), " ", conjunction, " ", names.back());
}

std::string ReleasedBy(const Job& job, int index) {
  const Thread& waiter = job.thread(index);
  const Resource& resource = job.look().resources[job.ResourceOf(index)];
  std::vector<std::string> names;
  std::map<std::string, std::vector<int>> ranks_by_note;
  for (const Party& party : resource.parties) {
    if (party.rank && party.kind == Party::Kind::kThread) {
      ranks_by_note[party.note].push_back(*party.rank);
    } else if (party.kind == Party::Kind::kOutside) {
      if (!party.note.empty()) names.push_back(party.note);
    } else if (party.kind == Party::Kind::kGone) {
      names.push_back(absl::StrCat(GoneLabel(job, party), ", which ", party.note));
    } else if (party.kind == Party::Kind::kThread || party.pid != waiter.pid || resource.parties.size() == 1) {
      names.push_back(party.tid == waiter.tid ? "itself" : Label(job, party.pid, party.tid));
    }
  }
  for (const auto& [note, ranks] : ranks_by_note) {
    names.push_back(FormatRanks(ranks) + (note.empty() ? "" : " (" + note + ")"));
  }
  const std::string listed = Listed(std::move(names), resource.needs_all ? "and" : "or");
  return resource.evidence == Evidence::kGuess && !listed.empty() ? "perhaps " + listed : listed;
}

std::string Subject(const Job& job, const std::vector<int>& threads) {
  std::vector<int> ranks;
  for (const int index : threads) {
    const Thread& thread = job.thread(index);
    if (const std::optional<int> rank = job.RankOf(thread.pid); rank && thread.tid == thread.pid) {
      ranks.push_back(*rank);
    }
  }
  if (ranks.size() == threads.size()) return FormatRanks(ranks);
  return threads.size() == 1 ? Label(job, threads[0]) : Count(threads.size(), "thread");
}

std::string DeadlockSummary(const Job& job, const Cause& cause) {
  if (cause.culprits.size() == 1 && job.Awaited(cause.culprits[0]) != nullptr) {
    return absl::StrCat(Label(job, cause.culprits[0]), " waits for ", job.Awaited(cause.culprits[0])->what,
                        ", and only it could end that wait");
  }
  const std::string subject = Subject(job, cause.culprits);
  std::set<int> pids;
  for (const int index : cause.culprits) pids.insert(job.thread(index).pid);
  const std::string where = pids.size() == 1 ? ProcessLabel(job, *pids.begin()) : Count(pids.size(), "process");
  return absl::StrCat(subject, absl::StartsWith(subject, "rank") ? "" : " of " + where, " wait for ",
                      cause.culprits.size() == 2 ? "each other" : "one another");
}

std::string AbandonedSummary(const Job& job, const Cause& cause) {
  const std::set<int> unique(cause.evidence.begin(), cause.evidence.end());
  return absl::StrCat(Subject(job, {unique.begin(), unique.end()}), unique.size() == 1 ? " waits for " : " wait for ",
                      job.Awaited(cause.evidence[0])->what, ", but ", GoneLabel(job, cause.gone[0]), " ",
                      cause.gone[0].note);
}

std::string MismatchSummary(const Job& job, const Cause& cause) {
  const GroupWait& wait = *job.Awaited(cause.evidence[0])->in_group;
  const Standing& standing = *job.StandingOf(cause.evidence[0]);
  const Group& group = job.look().groups[wait.group];
  const std::string where = !standing.detail.empty() ? absl::StrCat("in group ", group.name, ": ", standing.detail)
                            : group.exact
                                ? absl::StrCat("at collective #", wait.operation.sequence, " of group ", group.name)
                                : "at a collective";
  const bool all = standing.odd_ranks.size() == group.members.size();
  return absl::StrCat(FormatRanks(standing.odd_ranks), standing.odd_ranks.size() == 1 ? " is" : " are",
                      standing.kind == Standing::Kind::kAhead ? " out of step with " : " at odds with ",
                      all ? "each other" : "the others", " ", where);
}

// Empty unless ranks wait for other ranks.
std::string RankStallSummary(const Job& job, const Cause& cause) {
  std::set<int> waiting;
  std::set<int> awaited;
  std::set<int> resources;
  Nanos waited = 0;
  size_t size = 0;
  for (const int index : cause.waiters) {
    const Resource* resource = job.Awaited(index);
    if (resource == nullptr || !resource->in_group) continue;
    waiting.insert(resource->in_group->rank);
    if (resources.insert(job.ResourceOf(index)).second) {
      for (const Party& party : job.PartiesOf(index)) awaited.insert(party.rank.value_or(resource->in_group->rank));
    }
    waited = std::max(waited, job.Waited(index));
    size = std::max(size, job.look().groups[resource->in_group->group].ranks.size());
  }
  std::erase_if(awaited, [&](int rank) { return waiting.contains(rank); });
  if (awaited.empty() && !cause.by_network) return "";
  return absl::StrCat(
      waiting.size(), " of ", Count(std::max(size, waiting.size() + awaited.size()), "rank"),
      waiting.size() == 1 ? " has" : " have", " waited ", FormatDuration(waited),
      cause.by_network ? ", although their calls agree" : " for " + FormatRanks({awaited.begin(), awaited.end()}));
}

std::string StallSummary(const Job& job, const Cause& cause) {
  if (std::string summary = RankStallSummary(job, cause); !summary.empty()) return summary;
  const int culprit = cause.culprits[0];
  if (job.InTask(culprit) >= job.threshold()) {
    return absl::StrCat(Label(job, culprit), " has been in ", job.thread(culprit).task->what, " for ",
                        FormatDuration(job.InTask(culprit)));
  }
  const auto longest = [&](const std::vector<int>& threads) {
    Nanos waited = 0;
    for (const int index : threads) waited = std::max({waited, job.Waited(index), job.InTask(index)});
    return FormatDuration(waited);
  };
  const auto have_waited = [&](const std::vector<int>& threads) {
    return absl::StrCat(Subject(job, threads), threads.size() == 1 ? " has waited " : " have waited ");
  };
  if (cause.evidence.empty() || cause.waiters.empty()) {
    const Resource* resource = job.Awaited(culprit);
    return absl::StrCat(have_waited(cause.culprits), longest(cause.culprits), " for ",
                        resource != nullptr ? resource->what : "something");
  }
  return absl::StrCat(have_waited(cause.waiters), longest(cause.evidence), " for ", Subject(job, cause.culprits));
}

void AddWhereabouts(const Job& job, Entry& entry) {
  entry.host = job.HostOf(entry.pid);
  entry.host_pid = job.look().HostId(entry.pid);
  entry.host_tid = job.look().HostId(entry.tid);
  if (const Process* process = job.FindProcess(entry.pid)) entry.local_pid = process->local_pid;
}

void AddProgress(const Job& job, const Cause& cause, Finding& finding) {
  for (const std::vector<int>* threads : {&cause.evidence, &cause.waiters}) {
    for (const int index : *threads) {
      const Resource* resource = job.Awaited(index);
      if (resource == nullptr || !resource->in_group || resource->in_group->operation.sequence == 0) continue;
      const Group& group = job.look().groups[resource->in_group->group];
      if (!group.exact) continue;
      finding.group = group.name;
      finding.progress = HistoriesAround(job, *resource->in_group);
      return;
    }
  }
}

}  // namespace

std::optional<Frame> LocationOf(const Stack& stack) {
  if (!stack) return std::nullopt;
  // A frame of the user's that has no line is less use than the one that called it and has.
  auto found = std::ranges::find_if(*stack, [](const Frame& frame) { return frame.user && frame.line > 0; });
  if (found == stack->end()) {
    found = std::ranges::find_if(*stack, [](const Frame& frame) { return frame.user && !frame.function.empty(); });
  }
  if (found == stack->end()) {
    found = std::ranges::find_if(*stack, [](const Frame& frame) { return !frame.function.empty(); });
  }
  return found != stack->end() ? std::optional(*found) : std::nullopt;
}

Entry Describer::DescribeThread(int index) {
  const Thread& thread = job_.thread(index);
  Entry entry{.pid = thread.pid,
              .tid = thread.tid,
              .rank = job_.RankOf(thread.pid),
              .name = thread.name,
              .label = Label(job_, index),
              .location = LocationOf(thread.stack),
              .stack = thread.stack,
              .state = NameOf(thread.state),
              .task = thread.task ? thread.task->what : "",
              .waited_ns = thread.wait ? thread.wait->age_ns : thread.asleep_ns};
  AddWhereabouts(job_, entry);
  if (const Device* device = job_.FindDevice(thread.pid)) entry.gpu = device->gpu;
  if (const Resource* resource = job_.Awaited(index)) {
    entry.wait_kind = resource->kind;
    entry.waits_for = resource->what;
    const auto [slot, is_new] = needs_.try_emplace(job_.ResourceOf(index));
    if (is_new) slot->second = {job_.PartiesOf(index), ReleasedBy(job_, index)};
    entry.released_by = is_new || resource->in_group ? slot->second.text : ReleasedBy(job_, index);
    entry.needs = slot->second.parties;
    entry.must_end = thread.wait->must_end;
    if (!entry.released_by.empty()) entry.basis = resource->basis;
  }
  return entry;
}

Finding Describer::DescribeCause(const Cause& cause) {
  Finding finding{.kind = cause.kind};
  const auto proven = [&](int index) {
    return job_.Awaited(index) != nullptr && job_.Awaited(index)->evidence == Evidence::kProven &&
           !job_.thread(index).wait->timed;
  };
  finding.proven = !cause.evidence.empty() && std::ranges::all_of(cause.evidence, proven);
  for (const int index : cause.culprits) finding.culprits.push_back(DescribeThread(index));
  for (const Party& party : cause.gone) {
    finding.culprits.push_back({.pid = party.pid,
                                .tid = party.tid,
                                .rank = party.rank ? party.rank : job_.RankOf(party.pid),
                                .gone = true,
                                .label = GoneLabel(job_, party),
                                .state = party.note});
    AddWhereabouts(job_, finding.culprits.back());
  }
  for (auto index = cause.waiters.rbegin(); index != cause.waiters.rend(); ++index) {
    finding.waiters.push_back(DescribeThread(*index));
  }

  for (const std::vector<int>* threads : {&cause.culprits, &cause.waiters}) {
    for (const int index : *threads) {
      const Resource* resource = job_.Awaited(index);
      const std::optional<Nanos> left =
          resource != nullptr && resource->in_group ? resource->in_group->timeout_in_ns : std::nullopt;
      if (left) finding.timeout_in_ns = std::min(*left, finding.timeout_in_ns.value_or(*left));
    }
  }

  if (cause.kind == FindingKind::kMismatch) {
    finding.summary = MismatchSummary(job_, cause);
    finding.proven = job_.StandingOf(cause.evidence[0])->certain;
    const GroupWait& wait = *job_.Awaited(cause.evidence[0])->in_group;
    if (job_.look().groups[wait.group].exact && job_.StandingOf(cause.evidence[0])->detail.empty()) {
      finding.histories = HistoriesAround(job_, wait);
    }
  } else if (cause.kind == FindingKind::kStall) {
    if (cause.by_network) finding.cause = "network";
    finding.proven = finding.proven && !cause.by_network;
    finding.summary = StallSummary(job_, cause);
    finding.activity = Activity::kIdle;
    for (const int index : cause.culprits) {
      finding.activity = std::max(*finding.activity, job_.ActivityOf(index));
      const Thread& culprit = job_.thread(index);
      const auto in_job = [](const Party& party) { return party.kind != Party::Kind::kOutside; };
      const bool young_wait = culprit.wait && 2 * job_.Waited(index) < job_.threshold();
      finding.provisional = finding.provisional || (young_wait && culprit.wait->must_end &&
                                                    std::ranges::any_of(job_.PartiesOf(index), in_job));
    }
  } else {
    finding.summary =
        cause.kind == FindingKind::kDeadlock ? DeadlockSummary(job_, cause) : AbandonedSummary(job_, cause);
  }
  finding.advice = AdviceFor(job_, cause, finding.activity.value_or(Activity::kIdle));
  AddProgress(job_, cause, finding);
  AddHardware(job_, cause, finding);
  if (cause.by_network) AddBrokenLinks(job_, finding);
  return finding;
}

}  // namespace torchbpf

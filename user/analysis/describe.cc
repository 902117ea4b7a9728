#include "analysis/describe.h"

#include <algorithm>
#include <map>
#include <set>

#include "absl/strings/str_join.h"
#include "analysis/advice.h"
#include "analysis/disagreements.h"
#include "analysis/dump_findings.h"
#include "analysis/hardware.h"
#include "analysis/location.h"
#include "analysis/mismatches.h"
#include "analysis/rank_advice.h"
#include "base/id_set.h"
#include "base/paths.h"
#include "base/rank_text.h"
#include "base/text.h"
#include "base/time.h"
#include "torchbpf/names.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxNamed = 3;

std::string PidLabel(const InspectionIndex& job, int pid) {
  return absl::StrCat("pid ", job.inspection().HostId(pid), job.OnHost(pid));
}

// A script's name is in the row of its main thread already.
bool TitleIsNews(const InspectionIndex& job, const Process& process) {
  const int main = job.FindThread(process.pid);
  const std::optional<Frame> location = main >= 0 ? LocationOf(job.thread(main).stack) : std::nullopt;
  return !process.title.empty() && (!location || Basename(location->file) != process.title);
}

std::string ProcessLabel(const InspectionIndex& job, int pid) {
  if (const std::optional<int> rank = job.RankOf(pid)) {
    return FormatRanks({*rank}) + (job.RankIsShared(*rank) ? absl::StrCat(" (", PidLabel(job, pid), ")") : "");
  }
  const Process* process = job.FindProcess(pid);
  if (process != nullptr && !process->role.empty()) return absl::StrCat(process->role, " (", PidLabel(job, pid), ")");
  const bool titled = process != nullptr && job.inspection().processes.size() > 1 && TitleIsNews(job, *process);
  return titled ? absl::StrCat(PidLabel(job, pid), " (", process->title, ")") : PidLabel(job, pid);
}

std::string Quoted(absl::string_view name) {
  constexpr size_t kMostBytes = 40;
  if (name.size() <= kMostBytes) return absl::StrCat("\"", name, "\"");
  size_t end = kMostBytes;
  while (end > 0 && (name[end] & 0xc0) == 0x80) --end;  // Not within a character.
  return absl::StrCat("\"", name.substr(0, end), "…\"");
}

// `name` is for one that is gone.
std::string Label(const InspectionIndex& job, int pid, int tid, const std::string& name = "") {
  if (name.empty() && (tid == 0 || tid == pid)) return pid != 0 ? ProcessLabel(job, pid) : "a process";
  const bool coroutine = job.FindThread(tid) >= 0 && job.thread(job.FindThread(tid)).runs_on != 0;
  std::string label = coroutine ? "task" : tid != 0 ? absl::StrCat("thread ", job.inspection().HostId(tid)) : "thread";
  if (!name.empty()) absl::StrAppend(&label, " ", Quoted(name));
  const int index = job.FindThread(tid);
  const Process* process = job.FindProcess(pid);
  if (index >= 0 && name.empty() && (process == nullptr || job.thread(index).name != process->name)) {
    const Thread& thread = job.thread(index);
    absl::StrAppend(&label, " ", Quoted(thread.short_name.empty() ? thread.name : thread.short_name));
  }
  if (job.inspection().processes.size() > 1 && pid != 0) {
    absl::StrAppend(&label, " of ", job.RankOf(pid) ? ProcessLabel(job, pid) : PidLabel(job, pid));
  }
  return label;
}

std::string Label(const InspectionIndex& job, int index) {
  return Label(job, job.thread(index).pid, job.thread(index).tid);
}

std::string GoneLabel(const InspectionIndex& job, const Party& party) {
  if (party.rank) return FormatRanks({*party.rank});
  if (party.coroutine) return absl::StrCat("task ", Quoted(party.name), " of ", PidLabel(job, party.pid));
  const Process* process = job.FindProcess(party.pid);
  const bool process_lives = process != nullptr && !process->zombie;
  const bool one_thread =
      party.tid == 0 && party.name.empty() && (process_lives || party.ending.reason.row().one_thread);
  return one_thread ? "a thread of " + PidLabel(job, party.pid) : Label(job, party.pid, party.tid, party.name);
}

std::string FirstFew(std::vector<std::string> names, absl::string_view conjunction) {
  if (names.size() > kMaxNamed) {
    const size_t others = names.size() - kMaxNamed + 1;
    names.resize(kMaxNamed - 1);
    names.push_back(Count(others, "other"));
  }
  return InWords(names, conjunction);
}

std::string ReleasedBy(const InspectionIndex& job, int index) {
  const Thread& waiter = job.thread(index);
  const Resource& resource = job.inspection().resources[job.ResourceOf(index)];
  std::vector<std::string> names;
  std::map<std::string, std::vector<int>> ranks_by_note;
  for (const Party& party : resource.parties) {
    if (party.rank && party.kind == Party::Kind::kThread && !job.RankIsShared(*party.rank)) {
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
  const std::string listed = FirstFew(std::move(names), resource.needs_all ? "and" : "or");
  return resource.evidence == Evidence::kGuess && !listed.empty() ? "perhaps " + listed : listed;
}

// For a thread that waits. The kernel sees only descriptors, where the program has called something of its own kind.
SharedString WhatIsAwaited(const InspectionIndex& job, int index) {
  const Resource& resource = *job.Awaited(index);
  const Stack& stack = job.thread(index).stack;
  const bool on_descriptors = resource.kind.IsOneOf({WaitKind::kPipeRead, WaitKind::kPoll});
  if (on_descriptors && CallsLibrary(stack, FrameRole::kJoinsProcesses)) return "a child process to end";
  if (!CallsLibrary(stack, FrameRole::kGetsFromQueue)) return resource.what;
  if (resource.kind == WaitKind::kProcessLock) return absl::StrCat(resource.what, ", in Queue.get()");
  return on_descriptors ? "an item in a multiprocessing Queue.get()" : resource.what;
}

bool AreProcesses(const InspectionIndex& job, const std::vector<int>& threads) {
  return std::ranges::all_of(threads, [&](int index) { return job.IsMain(index); });
}

// Nothing unless each is the main thread of a rank.
std::optional<std::vector<int>> AsRanks(const InspectionIndex& job, const std::vector<int>& threads) {
  std::vector<int> ranks;
  for (const int index : threads) {
    const Thread& thread = job.thread(index);
    if (const std::optional<int> rank = job.RankOf(thread.pid);
        rank && thread.tid == thread.pid && !job.RankIsShared(*rank)) {
      ranks.push_back(*rank);
    }
  }
  return ranks.size() == threads.size() ? std::optional(ranks) : std::nullopt;
}

std::string Subject(const InspectionIndex& job, const std::vector<int>& threads) {
  if (const std::optional<std::vector<int>> ranks = AsRanks(job, threads)) return FormatRanks(*ranks);
  const bool tasks = std::ranges::all_of(threads, [&](int index) { return job.thread(index).runs_on != 0; });
  if (threads.size() == 1) return Label(job, threads[0]);
  return Count(threads.size(), tasks ? "task" : AreProcesses(job, threads) ? "process" : "thread");
}

std::string DeadlockSummary(const InspectionIndex& job, const Cause& cause) {
  // Ranks that are on the cycle but not to blame.
  std::vector<int> cycle = cause.culprits;
  std::ranges::copy_if(cause.evidence, std::back_inserter(cycle), [&](int index) {
    return job.Awaited(index)->in_group && job.OnBehalfOf(index) == index &&
           std::ranges::count(cause.culprits, index) == 0;
  });
  if (cycle.size() == 1 && job.Awaited(cause.culprits[0]) != nullptr) {
    return absl::StrCat(Label(job, cause.culprits[0]), " waits for ", WhatIsAwaited(job, cause.culprits[0]),
                        ", and only it could end that wait");
  }
  const std::string subject = Subject(job, cycle);
  std::set<int> pids;
  for (const int index : cycle) pids.insert(job.thread(index).pid);
  const std::string where = pids.size() == 1 ? ProcessLabel(job, *pids.begin()) : Count(pids.size(), "process");
  return absl::StrCat(subject, AreProcesses(job, cycle) ? "" : " of " + where, " wait for ",
                      cycle.size() == 2 ? "each other" : "one another");
}

std::string AbandonedSummary(const InspectionIndex& job, const Cause& cause) {
  const std::set<int> unique(cause.evidence.begin(), cause.evidence.end());
  return absl::StrCat(Subject(job, {unique.begin(), unique.end()}), unique.size() == 1 ? " waits for " : " wait for ",
                      WhatIsAwaited(job, cause.evidence[0]), ", but ", GoneLabel(job, cause.gone[0]), " ",
                      cause.gone[0].note);
}

std::string MismatchSummary(const InspectionIndex& job, const Cause& cause) {
  const GroupWait wait = WhereRanksDiffer(job, cause.evidence[0]);
  const OperationStatus& status = *job.StatusOf(cause.evidence[0]);
  const Group& group = job.inspection().groups[wait.group];
  const std::string calls = ContrastCalls(job, wait);
  const std::string where = !status.detail.empty() ? absl::StrCat("in group ", group.name, ": ", status.detail)
                            : !group.exact         ? "at a collective"
                            : !calls.empty()
                                ? absl::StrCat("in group ", group.name, ": ", calls)
                                : absl::StrCat("at collective #", wait.operation.sequence, " of group ", group.name);
  const bool all = status.odd_ranks.size() == group.members.size();
  return absl::StrCat(FormatRanks(status.odd_ranks), status.odd_ranks.size() == 1 ? " is" : " are",
                      status.kind == OperationStatus::Kind::kAhead ? " out of step with " : " at odds with ",
                      all ? "each other" : "the others", " ", where);
}

// Empty unless ranks wait for other ranks.
std::string RankStallSummary(const InspectionIndex& job, const Cause& cause) {
  IdSet waiting;
  std::set<int> awaited;
  IdSet resources;
  Nanos waited = 0;
  size_t size = 0;
  const StoreId* store = nullptr;
  for (const int index : cause.waiters) {
    const Resource* resource = job.Awaited(index);
    if (resource == nullptr || !resource->in_group) continue;
    if (job.RankOf(job.thread(index).pid) != resource->in_group->rank || job.RankIsShared(resource->in_group->rank)) {
      return "";
    }
    waiting.Add(resource->in_group->rank);
    store = &job.inspection().groups[resource->in_group->group].job;
    if (resources.Add(job.ResourceOf(index))) {
      for (const Party& party : job.PartiesOf(index)) awaited.insert(party.rank.value_or(resource->in_group->rank));
    }
    if (!job.FromDump(index)) waited = std::max(waited, job.Waited(index));
    size = std::max(size, job.inspection().groups[resource->in_group->group].ranks.size());
  }
  std::erase_if(awaited, [&](int rank) { return waiting.Has(rank); });
  if (awaited.empty() && !cause.by_network) return "";
  const std::string have_waited =
      waited == 0 ? (waiting.size() == 1 ? " waits" : " wait")
                  : absl::StrCat(waiting.size() == 1 ? " has" : " have", " waited ", FormatDuration(waited));
  // A chain that passes through several groups is one of the whole job.
  if (waiting.size() + awaited.size() > size) {
    size = std::max<size_t>(waiting.size() + awaited.size(),
                            std::ranges::count(job.inspection().ranks, *store, &Rank::job));
  }
  const std::vector<int> late(awaited.begin(), awaited.end());
  const char* have_left = late != RanksThatLeft(job, cause) ? ""
                          : late.size() == 1                ? ", which has left the group"
                                                            : ", which have left the group";
  return absl::StrCat(
      waiting.size(), " of ", Count(size, "rank"), have_waited,
      cause.by_network ? ", although " + WhatAgrees(job, cause) : " for " + FormatRanks(late) + have_left);
}

std::string StallSummary(const InspectionIndex& job, const Cause& cause) {
  if (std::string summary = RankStallSummary(job, cause); !summary.empty()) return summary;
  if (cause.culprits.empty()) return "ranks have waited past the threshold, although " + WhatAgrees(job, cause);
  const int culprit = cause.culprits[0];
  if (job.InTask(culprit) >= job.threshold()) {
    return absl::StrCat(Label(job, culprit), " has been in ", job.thread(culprit).task->what, " for ",
                        FormatDuration(job.InTask(culprit)));
  }
  const auto longest = [&](const std::vector<int>& threads) {
    Nanos waited = 0;
    for (const int index : threads) {
      if (!job.FromDump(index)) waited = std::max({waited, job.Waited(index), job.InTask(index)});
    }
    return waited;
  };
  const auto have_waited = [&](const std::vector<int>& threads) {
    return absl::StrCat(Subject(job, threads), threads.size() == 1 ? " has waited " : " have waited ");
  };
  // Where the chain ends in a wait that nothing in the job can end, that wait is the news.
  const bool dead_end = job.Awaited(culprit) != nullptr && job.Waited(culprit) >= job.threshold() &&
                        (job.Expects(culprit, Expectation::kReply) || job.Awaited(culprit)->searched);
  if (cause.evidence.empty() || cause.waiters.empty() || dead_end) {
    return absl::StrCat(have_waited(cause.culprits), FormatDuration(longest(cause.culprits)), " for ",
                        job.Awaited(culprit) != nullptr ? WhatIsAwaited(job, culprit) : "something");
  }
  // Launchers, resource trackers, monitors and the relays of libraries wait along with the program.
  std::vector<int> own = cause.waiters;
  std::erase_if(own, [&](int index) {
    return !RunsTheProgram(job.thread(index).stack) || (job.IsIdle(index) && !job.IsMain(index));
  });
  if (longest(own) < job.threshold()) own = cause.waiters;
  return absl::StrCat(have_waited(own), FormatDuration(std::min(longest(own), longest(cause.evidence))), " for ",
                      Subject(job, cause.culprits));
}

// A stall's culprit whose own wait cannot be followed until it, or its provider, has been watched for longer.
bool MayLeadFurther(const InspectionIndex& job, const Cause& cause, int index) {
  if (!job.thread(index).wait) return false;
  const auto barely_watched = [&](const Party& party) {
    const int candidate = party.kind == Party::Kind::kThread ? job.FindThread(party.tid) : -1;
    return candidate >= 0 && !job.Moves(candidate) && !job.IsLasting(job.Quiet(candidate));
  };
  if (job.Awaited(index)->searched && std::ranges::any_of(job.PartiesOf(index), barely_watched)) return true;
  if (job.Waited(index) >= job.threshold()) return false;
  const bool no_link_yet = job.Expects(index, Expectation::kOwed) && !job.IsLasting(job.Waited(index));
  return std::ranges::any_of(job.PartiesOf(index), [&](const Party& party) {
    const bool closes_cycle =
        std::ranges::count(cause.waiters, job.FindThread(party.tid != 0 ? party.tid : party.pid)) > 0;
    return party.kind == Party::Kind::kGone || (closes_cycle && !job.IsIdle(index)) ||
           (no_link_yet && party.kind != Party::Kind::kOutside);
  });
}

// The exception or the fork that has taken away whoever is awaited, and the shutdown of a rank that others still need.
void AddEndings(const InspectionIndex& job, const Cause& cause, Finding& finding) {
  std::vector<std::string> texts;
  for (const Party& party : cause.gone) {
    if (party.ending.reason == GoneReason::kRaised) {
      texts.push_back(absl::StrCat(GoneLabel(job, party), " ", party.note));
    } else if (party.ending.reason == GoneReason::kLeftByFork && cause.gone.size() == 1) {
      texts.push_back(absl::StrCat(ProcessLabel(job, job.thread(cause.evidence[0]).pid),
                                   " was made by a fork, which did not copy ", GoneLabel(job, party)));
    }
  }
  const bool among_ranks = std::ranges::any_of(cause.waiters, [&](int index) { return job.WaitsInGroup(index); });
  for (const std::vector<int>* threads : {&cause.culprits, &cause.waiters}) {
    for (const int index : *threads) {
      if (among_ranks && IsShuttingDown(job.thread(index)) && job.RankOf(job.thread(index).pid)) {
        texts.push_back(absl::StrCat(Label(job, index), " is in ", job.thread(index).task->what));
      }
    }
  }
  texts.resize(std::min(texts.size(), kMaxNamed));
  for (std::string& text : texts) finding.why.push_back({Capitalised(std::move(text)), "wait"});
}

void AddWhereabouts(const InspectionIndex& job, Entry& entry) {
  entry.host = job.HostOf(entry.pid);
  entry.host_pid = job.inspection().HostId(entry.pid);
  entry.host_tid = job.inspection().HostId(entry.tid);
  if (const Process* process = job.FindProcess(entry.pid)) {
    std::tie(entry.local_pid, entry.title) = std::tie(process->local_pid, process->title);
  }
}

void AddProgress(const InspectionIndex& job, const Cause& cause, Finding& finding) {
  for (const std::vector<int>* threads : {&cause.evidence, &cause.waiters}) {
    for (const int index : *threads) {
      const Resource* resource = job.Awaited(index);
      if (resource == nullptr || !resource->in_group || resource->in_group->operation.sequence == 0) continue;
      const Group& group = job.inspection().groups[resource->in_group->group];
      if (!group.exact) continue;
      finding.group = group.name;
      finding.progress = !finding.histories.empty() ? finding.histories : HistoriesAround(job, *resource->in_group);
      return;
    }
  }
}

}  // namespace

std::string InWords(const std::vector<std::string>& items, absl::string_view conjunction) {
  if (items.size() < 2) return items.empty() ? "" : items[0];
  return absl::StrCat(absl::StrJoin(items.begin(), items.end() - 1, ", "), " ", conjunction, " ", items.back());
}

std::vector<int> Describer::NeededBy(std::vector<int> shown) const {
  const auto given = static_cast<ptrdiff_t>(shown.size());
  IdSet seen(shown);
  IdSet resources;
  for (size_t i = 0; i < shown.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    const int index = shown[i];
    if (job_.Awaited(index) == nullptr || job_.Awaited(index)->in_group || !resources.Add(job_.ResourceOf(index))) {
      continue;
    }
    const std::vector<Party>& parties = job_.PartiesOf(index);
    for (size_t j = 0; j < std::min(parties.size(), kMaxNamed); ++j) {
      const bool live = parties[j].kind == Party::Kind::kThread ||
                        (parties[j].kind == Party::Kind::kProcess && parties[j].pid != job_.thread(index).pid);
      const int needed = live ? job_.FindThread(parties[j].tid != 0 ? parties[j].tid : parties[j].pid) : -1;
      if (needed >= 0 && seen.Add(needed)) shown.push_back(needed);
    }
  }
  return {shown.begin() + given, shown.end()};
}

const Describer::Place& Describer::PlaceOf(const Thread& thread) {
  const auto [slot, is_new] = places_.try_emplace({thread.stack, thread.wait.has_value()});
  if (is_new) {
    slot->second = {Share(LocationOf(thread.stack)), Share(FrameworkFrameOf(thread.stack, thread.wait.has_value()))};
  }
  return slot->second;
}

Entry Describer::DescribeThread(int index) {
  const Thread& thread = job_.thread(index);
  const Place& place = PlaceOf(thread);
  Entry entry{.pid = thread.pid,
              .tid = thread.tid,
              .rank = job_.RankOf(thread.pid),
              .name = thread.name,
              .label = Label(job_, index),
              .location = place.location,
              .stack = thread.stack,
              .state = *states_.emplace(NameOf(thread.state)).first,
              .task = thread.task ? thread.task->what : "",
              .waited_ns = thread.wait ? thread.wait->age_ns : thread.asleep_ns};
  AddWhereabouts(job_, entry);
  entry.coroutine = thread.runs_on != 0;
  if (entry.coroutine) entry.host_tid = job_.inspection().HostId(thread.runs_on);
  entry.inside = place.inside;
  if (thread.library_thread) entry.library = LibraryOf(thread.stack);
  entry.quiet_ns = job_.Quiet(index);
  if (job_.FromDump(index)) {
    entry.host_pid = entry.host_tid = 0;
    entry.waited_ns = entry.quiet_ns = 0;
    entry.state = kUnknownState;
  }
  if (const Device* device = job_.FindDevice(thread.pid)) entry.gpu = device->gpu;
  if (const Resource* resource = job_.Awaited(index)) {
    entry.wait_kind = resource->kind;
    entry.waits_for = WhatIsAwaited(job_, index);
    entry.idle = job_.IsIdle(index) && !job_.Moves(index);
    const auto [slot, is_new] = needs_.try_emplace(job_.ResourceOf(index));
    if (is_new) slot->second = {job_.PartiesOf(index), ReleasedBy(job_, index)};
    entry.released_by = is_new || resource->in_group ? slot->second.text : SharedString(ReleasedBy(job_, index));
    entry.needs = slot->second.parties;
    entry.needs_all = resource->needs_all;
    entry.must_end = job_.AwaitsAnswer(index);
    if (!entry.released_by.empty()) entry.basis = resource->basis;
  }
  return entry;
}

Finding Describer::DescribeCause(const Cause& cause) {
  Finding finding{.kind = cause.kind};
  const auto proven = [&](int index) {
    return job_.Awaited(index) != nullptr && job_.Awaited(index)->evidence == Evidence::kProven &&
           job_.WakeupOf(index) == Wakeup::kNever;
  };
  finding.proven = !cause.evidence.empty() && std::ranges::all_of(cause.evidence, proven);
  for (const int index : cause.culprits) finding.culprits.push_back(DescribeThread(index));
  for (const Party& party : cause.gone) {
    finding.culprits.push_back({.pid = party.pid,
                                .tid = party.tid,
                                .rank = party.rank ? party.rank : job_.RankOf(party.pid),
                                .gone = true,
                                .name = party.name,
                                .label = GoneLabel(job_, party),
                                .state = party.note});
    AddWhereabouts(job_, finding.culprits.back());
  }
  finding.waiters.reserve(cause.waiters.size());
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

  if (cause.disagreement != Disagreement::kNone) {
    finding.summary = DisagreementSummary(job_, cause);
    finding.proven = false;
    for (const int index : cause.evidence) {
      const int pid = job_.thread(index).pid;
      const Belief& belief = *job_.Awaited(index)->belief;
      finding.beliefs.push_back(
          {PidLabel(job_, pid), job_.inspection().HostId(pid), job_.HostOf(pid), belief, belief.store.Address()});
    }
  } else if (cause.kind == FindingKind::kMismatch) {
    finding.summary = MismatchSummary(job_, cause);
    finding.proven = job_.StatusOf(cause.evidence[0])->certain;
    const GroupWait wait = WhereRanksDiffer(job_, cause.evidence[0]);
    if (job_.inspection().groups[wait.group].exact && job_.StatusOf(cause.evidence[0])->detail.empty()) {
      finding.histories = HistoriesAround(job_, wait);
    }
  } else if (cause.kind == FindingKind::kStall) {
    if (cause.by_network) finding.cause = "network";
    finding.proven = finding.proven && !cause.by_network;
    finding.summary = StallSummary(job_, cause);
    finding.activity = Activity::kIdle;
    for (const int index : cause.culprits) {
      finding.activity = std::max(*finding.activity, job_.ActivityOf(index));
      finding.provisional = finding.provisional || MayLeadFurther(job_, cause, index);
    }
  } else {
    finding.summary =
        cause.kind == FindingKind::kDeadlock ? DeadlockSummary(job_, cause) : AbandonedSummary(job_, cause);
  }
  std::vector<int> named = cause.culprits;
  std::ranges::copy(cause.waiters, std::back_inserter(named));
  for (const int index : NeededBy(std::move(named))) finding.related.push_back(DescribeThread(index));
  finding.advice = AdviceFor(job_, cause, finding.activity.value_or(Activity::kIdle));
  AddEndings(job_, cause, finding);
  AddWhatDumpsShow(job_, cause, finding);
  AddProgress(job_, cause, finding);
  AddHardware(job_, cause, finding);
  settings_.AddTo(cause, finding);
  AddNcclErrors(job_, cause, finding);
  return finding;
}

}  // namespace torchbpf

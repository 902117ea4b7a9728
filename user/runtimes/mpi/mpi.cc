#include "runtimes/mpi/mpi.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/c10d/launch.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

constexpr const char* kBackend = "mpi";

struct Call {
  std::string name;  // Such as "Allreduce".
  Address returns_to = 0;
  std::unique_ptr<Breakpoint> breakpoint;
  uint64_t number = 0;
  bool lasting = false;  // The last inspection found it too.
};

struct Calls {
  std::map<int, Call> by_tid;
  uint64_t count = 0;
  int checked_in = -1;  // The version of the address space for which the next is known.
  std::optional<MpiLaunch> launch;
  bool used = false;  // A thread has been seen in MPI, or in what MPI_Init starts.
};

// MPI_Allreduce is an alias of PMPI_Allreduce, and MPICH's variant for large counts ends in _c.
std::optional<Call> CallOf(const ThreadView& thread) {
  const std::vector<NativeFrame>& frames = thread.native.frames;
  for (size_t i = frames.size(); i > 1; --i) {
    if (!absl::StartsWith(frames[i - 2].library(), "libmpi")) continue;
    absl::string_view name = absl::StripSuffix(absl::StripPrefix(frames[i - 2].function(), "P"), "_c");
    if (!absl::ConsumePrefix(&name, "MPI_")) {
      if (frames[i - 1].in_libc()) return std::nullopt;  // One of the library's own threads.
      // Its entry point has jumped on to an inner function.
      const std::string inner = absl::AsciiStrToLower(name);
      name = absl::StrContains(inner, "finalize") ? "Finalize" : absl::StrContains(inner, "_init") ? "Init" : "";
    }
    return Call{std::string(name), frames[i - 1].registers.value[REG_IP]};
  }
  return std::nullopt;
}

// A rank spins in these calls, and a healthy one can be in the same place at every inspection.
void FollowCalls(const ProcessView& process, Calls& calls) {
  std::map<int, Call> present;
  for (const auto& [tid, thread] : process.threads) {
    auto past = calls.by_tid.extract(tid);
    std::optional<Call> call = CallOf(thread);
    const bool returned = !past || (past.mapped().breakpoint && past.mapped().breakpoint->WasHit());
    if (!returned && (call ? call->returns_to == past.mapped().returns_to : !thread.native.complete)) {
      past.mapped().lasting = true;
      present.insert(std::move(past));
    } else if (call) {
      past = {};  // A thread has only four debug registers.
      call->breakpoint = process.target->SetBreakpoint(tid, call->returns_to);
      call->number = ++calls.count;
      present.emplace(tid, *std::move(call));
    }
  }
  calls.by_tid = std::move(present);
}

// Nothing for a call that is not known to wait for another rank.
std::optional<Operation> OperationOf(absl::string_view call) {
  using enum CollectiveKind;
  for (const auto& [prefix, kind] :
       std::to_array<std::pair<const char*, CollectiveKind>>({{"Allreduce", kAllReduce},
                                                              {"Allgather", kAllGather},
                                                              {"Alltoall", kAllToAll},
                                                              {"Barrier", kBarrier},
                                                              {"Bcast", kBroadcast},
                                                              {"Reduce_scatter", kReduceScatter},
                                                              {"Reduce", kReduce},
                                                              {"Gather", kGather},
                                                              {"Scatter", kScatter},
                                                              {"Comm_split", kSplit},
                                                              {"Comm_dup", kNewGroup},
                                                              {"Comm_create", kNewGroup},
                                                              {"Init", kInit}})) {
    if (absl::StartsWith(call, prefix)) return Operation{.kind = kind, .sequence = 1};
  }
  // No other backend has these, so they keep their own names.
  if (IsOneOf(call, {"Scan", "Exscan", "Win_fence", "Cart_create", "File_open", "File_close"}) ||
      absl::StartsWith(call, "Neighbor_") || (absl::StartsWith(call, "File_") && absl::EndsWith(call, "_all"))) {
    return Operation{.kind = OpenEnum<CollectiveKind>::FromName(absl::StrCat("MPI_", call)), .sequence = 1};
  }
  if (IsOneOf(call, {"Send", "Ssend"})) return Operation{.kind = kSend};
  return call.empty() || StartsWithAny(call, {"Recv", "Mrecv", "Probe", "Mprobe", "Sendrecv", "Wait"})
             ? std::optional(Operation{.kind = kRecv})
             : std::nullopt;
}

// A rank that is done waits there for as long as the others work.
SeenWait FinalizeWait(const Readings& readings, const ThreadView& thread, const LocalGroup& group) {
  SeenWait wait{.resource = {.key = absl::StrCat("mpi:", thread.tid()),
                             .kind = WaitKind::kBarrier,
                             .what = "the other ranks to call MPI_Finalize",
                             .evidence = Evidence::kWeak,
                             .basis = "the ranks that are elsewhere",
                             .advice = {"mpi_rank_finalizing"}},
                .timed = true,
                .polls = true,
                .until_changed = 0,
                .moves = true};
  for (const auto& [pid, process] : readings.job.processes) {
    const auto in_job = [&](const LocalGroup& other) { return other.index == group.index; };
    const auto finalizes = [](const auto& call) { return call.second.name == "Finalize"; };
    if (std::ranges::any_of(readings.ranks.local.Of(process), in_job) &&
        std::ranges::none_of(process.State<Calls>().by_tid, finalizes)) {
      wait.resource.parties.push_back({Party::Kind::kThread, pid, pid});
    }
  }
  return wait;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const std::list<LocalGroup>& groups = readings.ranks.local.Of(*thread.process);
  const auto group = std::ranges::find(groups, kBackend, &LocalGroup::backend);
  if (group == groups.end() || thread.state() >= ThreadState::kStopped) return std::nullopt;
  const std::map<int, Call>& calls = thread.process->State<Calls>().by_tid;
  if (!calls.contains(thread.tid())) return std::nullopt;
  const Call& call = calls.at(thread.tid());
  if (call.name == "Finalize") return FinalizeWait(readings, thread, *group);
  const std::optional<Operation> operation = OperationOf(call.name);
  if (!operation && call.lasting) {
    readings.job.AddGap(
        {GapCode::kGroupUnknown,
         absl::StrCat("a thread stays in MPI_", call.name, ", and torchbpf does not know whom that waits for"),
         thread.process->pid()});
  }
  std::optional<SeenWait> wait = operation ? WaitInGroup(thread, *group, *operation) : std::nullopt;
  if (!wait) return std::nullopt;
  if (call.lasting) {
    readings.job.AddGap({GapCode::kPeerUnknown,
                         "MPI's communicators are not read, so its ranks are compared by the calls on their stacks"});
  }
  // Without a breakpoint, only the script's variables tell one long call from many short ones.
  if (!call.breakpoint && thread.script.empty()) {
    readings.job.AddGap(
        {GapCode::kGroupUnknown,
         "this machine gives no hardware breakpoints, so a long call into MPI cannot be told from many short ones",
         thread.process->pid()});
    return std::nullopt;
  }
  wait->resource.what = call.name.empty() ? "a call into MPI" : "MPI_" + call.name;
  wait->until_changed = Fingerprint(call.number, call.breakpoint ? 0 : thread.signs.counters);
  wait->moves = true;
  return wait;
}

bool HasThreadInMpi(const ProcessView& process) {
  const auto in_mpi = [](const NativeFrame& frame) {
    return StartsWithAny(frame.library(), {"libmpi", "libopen-pal", "libpmix"});
  };
  return std::ranges::any_of(
      process.threads, [&](const auto& thread) { return std::ranges::any_of(thread.second.native.frames, in_mpi); });
}

// A PyTorch that was built with MPI loads the library whether it is used or not. So under srun it takes a task that
// does use it to make ranks of them all.
std::vector<const ProcessView*> RanksOfMpi(const JobView& job) {
  std::vector<const ProcessView*> ranks;
  std::set<std::string> used;
  for (const auto& [pid, process] : job.processes) {
    if (!process.readable() || process.forked()) continue;
    auto& calls = process.State<Calls>();
    if (std::exchange(calls.checked_in, process.space_version) != process.space_version) {
      calls.launch = process.space->ModuleNamed("libmpi") != nullptr ? MpiLaunchOf(process) : std::nullopt;
    }
    if (!calls.launch) continue;
    calls.used = calls.used || !calls.launch->presumed || HasThreadInMpi(process);
    if (calls.used) used.insert(calls.launch->job);
    ranks.push_back(&process);
  }
  std::erase_if(ranks, [&](const ProcessView* rank) { return !used.contains(rank->State<Calls>().launch->job); });
  return ranks;
}

}  // namespace

void ReadMpi(const JobView& job, LocalGroups& groups) {
  const std::vector<const ProcessView*> ranks = RanksOfMpi(job);
  bool lasting = false;
  for (const ProcessView* process : ranks) {
    auto& calls = process->State<Calls>();
    FollowCalls(*process, calls);
    lasting = lasting || std::ranges::any_of(calls.by_tid, [](const auto& call) { return call.second.lasting; });
  }
  for (const ProcessView* process : ranks) {
    // Many jobs use MPI only to start, and are known by their process groups.
    if (!lasting && !groups[*process].empty()) continue;
    const auto& calls = process->State<Calls>();
    LocalGroup& group =
        groups[*process].emplace_back(LocalGroup{.name = "MPI",
                                                 .backend = kBackend,
                                                 .store = {StoreKind::kOther, "mpi:" + calls.launch->job},
                                                 .rank = calls.launch->rank,
                                                 .size = calls.launch->size,
                                                 .exact = false,
                                                 .uncounted = true,
                                                 .connected = false,
                                                 .ranks = std::vector<int>(calls.launch->size),
                                                 .standalone = true});
    std::iota(group.ranks.begin(), group.ranks.end(), 0);
    for (const auto& [tid, call] : calls.by_tid) {
      const std::optional<Operation> operation = OperationOf(call.name);
      group.member = operation && operation->sequence > 0
                         ? LocalMember{.issued = 1, .issuer_tid = tid, .pending = {*operation}}
                         : LocalMember{.issuer_tid = tid};
    }
  }
}

Runtime MpiRuntime() { return {.waits = {{Layer::kCollective, WaitOf}}}; }

}  // namespace torchbpf

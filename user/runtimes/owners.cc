#include "runtimes/owners.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtimes/futex.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr uint32_t kMaxTid = 1 << 22;

template <typename Predicate>
const exit_record* FindExit(const JobView& job, Predicate matches) {
  const auto exit = std::find_if(job.exits.rbegin(), job.exits.rend(), matches);
  return exit != job.exits.rend() ? &*exit : nullptr;
}

const exit_record* ExitOf(const JobView& job, const ProcessView& process, Address pthread) {
  return FindExit(job, [&](const exit_record& exit) {
    return std::cmp_equal(exit.pid, process.pid()) && exit.tls_base == pthread;
  });
}

Party PartyOf(const exit_record& exit) {
  const bool whole_process = exit.last_thread != 0 || exit.exit_code != 0;
  return GoneParty(static_cast<int>(exit.pid), static_cast<int>(exit.tid),
                   whole_process ? EndingOfStatus(exit.exit_code) : Ending{GoneReason::kExited});
}

const ThreadView* ByLocalTid(const ProcessView& process, uint32_t local_tid) {
  const auto found = process.by_local_tid.find(local_tid);
  return found != process.by_local_tid.end() ? found->second : nullptr;
}

std::optional<Party> SharedOwner(const JobView& job, const ProcessView& process, uint32_t local_tid) {
  const uint32_t pid_namespace = process.leader.pid_namespace;
  for (const auto& [pid, other] : job.processes) {
    if (other.leader.pid_namespace != pid_namespace) continue;
    if (const ThreadView* owner = ByLocalTid(other, local_tid)) return owner->AsParty();
    if (other.zombie() && std::cmp_equal(other.leader.local_pid, local_tid)) {
      return GoneParty(pid, pid, EndingOfStatus(other.leader.exit_code));
    }
  }
  const auto same_thread = [&](const exit_record& exit) {
    return exit.pid_namespace == pid_namespace && exit.local_tid == local_tid;
  };
  if (const exit_record* exit = FindExit(job, same_thread)) return PartyOf(*exit);
  if (pid_namespace != job.host.own_pid_namespace) return std::nullopt;  // We cannot tell who has that id in there.
  const std::optional<TaskStatus> status = StatusOf(job.target, static_cast<int>(local_tid));
  if (status && !status->zombie) return UnwatchedProcess(job.target, status->pid);
  return GoneParty(status ? status->pid : 0, static_cast<int>(local_tid), {GoneReason::kExited});
}

// A private lock that names no thread of its process was copied by a fork, or its owner has exited.
Party MissingOwner(const JobView& job, const ThreadView& waiter, uint32_t local_tid) {
  const ProcessView& process = *waiter.process;
  for (const ProcessView* ancestor : job.ForkAncestorsOf(process)) {
    const ThreadView* owner = ByLocalTid(*ancestor, local_tid);
    if (owner == nullptr) continue;
    // The thread that forked lives on in the child under a new id, and can still unlock.
    const ThreadView* copy = process.ThreadByPthread(owner->pthread());
    if (copy != nullptr && copy != &waiter && copy->tid() == process.pid()) return copy->AsParty();
    return LeftByFork(ancestor->pid(), owner->tid());
  }
  const exit_record* exit = FindExit(job, [&](const exit_record& exit) {
    return exit.pid_namespace == process.leader.pid_namespace && exit.local_tid == local_tid;
  });
  if (exit != nullptr) {
    return std::cmp_equal(exit->pid, process.pid())
               ? PartyOf(*exit)
               : LeftByFork(static_cast<int>(exit->pid), static_cast<int>(exit->tid));
  }
  const int tid = process.leader.pid_namespace == job.host.own_pid_namespace ? static_cast<int>(local_tid) : 0;
  const bool older_than_process = std::cmp_less(local_tid, process.leader.local_pid);
  return process.forked() && older_than_process ? LeftByFork(process.parent_pid(), tid)
                                                : ExitedThread(job, process.pid(), tid);
}

}  // namespace

Resource EndOf(const ThreadView& thread, std::string basis) {
  return {.key = absl::StrCat("end:", thread.tid()),
          .kind = WaitKind::kJoin,
          .what = "a thread to end",
          .parties = {thread.AsParty()},
          .basis = std::move(basis)};
}

Party ExitedThread(const JobView& job, int pid, int tid) {
  const exit_record* exit = FindExit(job, [&](const exit_record& exit) { return std::cmp_equal(exit.tid, tid); });
  return exit != nullptr && tid != 0 ? PartyOf(*exit) : GoneParty(pid, tid, {GoneReason::kExited});
}

Party LeftByFork(int parent_pid, int tid) { return GoneParty(parent_pid, tid, {GoneReason::kLeftByFork}); }

std::map<int, int> DeadChildren(const JobView& job, int parent) {
  std::map<int, int> dead;
  for (const auto& [pid, process] : job.processes) {
    if (process.zombie() && process.parent_pid() == parent) dead[pid] = process.leader.exit_code;
  }
  for (const exit_record& exit : job.exits) {
    if (exit.last_thread != 0 && std::cmp_equal(exit.parent_pid, parent)) {
      dead[static_cast<int>(exit.pid)] = exit.exit_code;
    }
  }
  return dead;
}

Party UnwatchedProcess(Target& target, int pid) {
  const std::string name = target.ReadKernelFile(ProcPath(pid, "comm"), 256);
  return {Party::Kind::kOutside, pid, 0,
          absl::StrCat("pid ", pid, " (", absl::StripAsciiWhitespace(name), "), which is not watched")};
}

std::optional<Party> OwnerByTid(const JobView& job, const ThreadView& waiter, uint32_t local_tid, Address lock) {
  if (local_tid == 0 || local_tid > kMaxTid) return std::nullopt;
  if (const ThreadView* owner = ByLocalTid(*waiter.process, local_tid)) return owner->AsParty();
  if (IsShared(*waiter.process, lock)) return SharedOwner(job, *waiter.process, local_tid);
  return MissingOwner(job, waiter, local_tid);
}

std::optional<Party> ThreadBeforeFork(const JobView& job, const ProcessView& process, Address pthread) {
  for (const ProcessView* ancestor : job.ForkAncestorsOf(process)) {
    if (const ThreadView* owner = ancestor->ThreadByPthread(pthread)) return LeftByFork(ancestor->pid(), owner->tid());
    if (const exit_record* exit = ExitOf(job, *ancestor, pthread)) {
      return LeftByFork(ancestor->pid(), static_cast<int>(exit->tid));
    }
  }
  return std::nullopt;
}

std::optional<Party> OwnerByPthread(const JobView& job, const ProcessView& process, Address pthread) {
  if (!LooksLikePointer(pthread)) return std::nullopt;
  if (const ThreadView* owner = process.ThreadByPthread(pthread)) return owner->AsParty();
  if (const exit_record* exit = ExitOf(job, process, pthread)) return PartyOf(*exit);
  if (std::optional<Party> owner = ThreadBeforeFork(job, process, pthread)) return owner;
  // glibc keeps the stacks of ended threads for reuse, and their control blocks with them.
  const auto once_had_it = [&](int tid) {
    return job.target.OpenMemory(tid, nullptr)->Follow(pthread, PTHREAD_SELF_FIELD) == pthread + PTHREAD_SELF_VALUE;
  };
  if (process.forked() && once_had_it(process.parent_pid())) return LeftByFork(process.parent_pid(), 0);
  if (once_had_it(process.live_tid())) return ExitedThread(job, process.pid(), 0);
  return std::nullopt;
}

}  // namespace torchbpf

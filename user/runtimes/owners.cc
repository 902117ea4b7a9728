#include "runtimes/owners.h"

#include <sys/wait.h>

#include <algorithm>
#include <cstring>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "runtimes/futex.h"

namespace torchbpf {
namespace {

constexpr uint32_t kMaxTid = 1 << 22;
constexpr int kPthreadSelf = 16;  // Where glibc's thread control block points to itself.

template <typename Predicate>
const exit_record* FindExit(const Scene& scene, Predicate matches) {
  const auto exit = std::find_if(scene.exits.rbegin(), scene.exits.rend(), matches);
  return exit != scene.exits.rend() ? &*exit : nullptr;
}

const exit_record* ExitOf(const Scene& scene, const ProcessView& process, Address pthread) {
  return FindExit(scene,
                  [&](const exit_record& exit) { return exit.pid == process.leader.pid && exit.tls_base == pthread; });
}

Party PartyOf(const exit_record& exit) {
  const bool whole_process = exit.last_thread != 0 || exit.exit_code != 0;
  return {Party::Kind::kGone, static_cast<int>(exit.pid), static_cast<int>(exit.tid),
          whole_process ? DescribeExit(exit.exit_code) : "has exited"};
}

const ThreadView* ByLocalTid(const ProcessView& process, uint32_t local_tid) {
  const auto found = process.by_local_tid.find(local_tid);
  return found != process.by_local_tid.end() ? found->second : nullptr;
}

std::optional<Party> SharedOwner(Scene& scene, const ProcessView& process, uint32_t local_tid) {
  const uint32_t pid_namespace = process.leader.pid_namespace;
  for (const auto& [pid, other] : scene.processes) {
    if (other.leader.pid_namespace != pid_namespace) continue;
    if (const ThreadView* owner = ByLocalTid(other, local_tid)) return owner->AsParty();
    if (other.zombie() && other.leader.local_pid == local_tid) {
      return Party{Party::Kind::kGone, pid, pid, DescribeExit(other.leader.exit_code)};
    }
  }
  const auto same_thread = [&](const exit_record& exit) {
    return exit.pid_namespace == pid_namespace && exit.local_tid == local_tid;
  };
  if (const exit_record* exit = FindExit(scene, same_thread)) return PartyOf(*exit);
  if (pid_namespace != scene.own_pid_namespace) return std::nullopt;  // We cannot tell who has that id in there.
  const std::optional<TaskStatus> status = ReadStatus(static_cast<int>(local_tid));
  if (status && !status->zombie) return Stranger(status->pid);
  return Party{Party::Kind::kGone, status ? status->pid : 0, static_cast<int>(local_tid), "has exited"};
}

// A private lock that names no thread of its process was copied by a fork, or its owner has exited.
Party MissingOwner(Scene& scene, const ThreadView& waiter, uint32_t local_tid) {
  const ProcessView& process = *waiter.process;
  for (const ProcessView* ancestor : scene.ForkAncestorsOf(process)) {
    const ThreadView* owner = ByLocalTid(*ancestor, local_tid);
    if (owner == nullptr) continue;
    // The thread that forked lives on in the child under a new id, and can still unlock.
    const ThreadView* copy = process.ThreadByPthread(owner->record.tls_base);
    if (copy != nullptr && copy != &waiter && copy->tid() == process.pid()) return copy->AsParty();
    return LeftByFork(ancestor->pid(), owner->tid());
  }
  const exit_record* exit = FindExit(scene, [&](const exit_record& exit) {
    return exit.pid_namespace == process.leader.pid_namespace && exit.local_tid == local_tid;
  });
  if (exit != nullptr) {
    return exit->pid == process.leader.pid ? PartyOf(*exit)
                                           : LeftByFork(static_cast<int>(exit->pid), static_cast<int>(exit->tid));
  }
  const int tid = process.leader.pid_namespace == scene.own_pid_namespace ? static_cast<int>(local_tid) : 0;
  const bool older_than_process = local_tid < process.leader.local_pid;
  return process.forked() && older_than_process ? LeftByFork(process.parent_pid(), tid)
                                                : ExitedThread(scene, process.pid(), tid);
}

}  // namespace

std::string DescribeExit(int wait_status) {
  if (!WIFSIGNALED(wait_status)) return absl::StrCat("exited with status ", WEXITSTATUS(wait_status));
  const char* name = sigabbrev_np(WTERMSIG(wait_status));
  return name != nullptr ? absl::StrCat("was killed by SIG", name)
                         : absl::StrCat("was killed by signal ", WTERMSIG(wait_status));
}

Resource EndOf(const ThreadView& thread, std::string basis) {
  return {.key = absl::StrCat("end:", thread.tid()),
          .kind = "join",
          .what = "a thread to end",
          .parties = {thread.AsParty()},
          .basis = std::move(basis)};
}

Party ExitedThread(const Scene& scene, int pid, int tid) {
  const exit_record* exit = FindExit(scene, [&](const exit_record& exit) { return std::cmp_equal(exit.tid, tid); });
  return exit != nullptr && tid != 0 ? PartyOf(*exit) : Party{Party::Kind::kGone, pid, tid, "has exited"};
}

Party LeftByFork(int parent_pid, int tid) { return {Party::Kind::kGone, parent_pid, tid, "was left behind by a fork"}; }

std::map<int, int> DeadChildren(const Scene& scene, int parent) {
  std::map<int, int> dead;
  for (const auto& [pid, process] : scene.processes) {
    if (process.zombie() && process.parent_pid() == parent) dead[pid] = process.leader.exit_code;
  }
  for (const exit_record& exit : scene.exits) {
    if (exit.last_thread != 0 && std::cmp_equal(exit.parent_pid, parent)) {
      dead[static_cast<int>(exit.pid)] = exit.exit_code;
    }
  }
  return dead;
}

Party Stranger(int pid) {
  const std::string name = ReadFile(ProcPath(pid, "comm"), 256).value_or("");
  return {Party::Kind::kOutside, pid, 0,
          absl::StrCat("pid ", pid, " (", absl::StripAsciiWhitespace(name), "), which is not watched")};
}

std::optional<Party> OwnerByTid(Scene& scene, const ThreadView& waiter, uint32_t local_tid, Address lock) {
  if (local_tid == 0 || local_tid > kMaxTid) return std::nullopt;
  if (const ThreadView* owner = ByLocalTid(*waiter.process, local_tid)) return owner->AsParty();
  if (IsShared(*waiter.process, lock)) return SharedOwner(scene, *waiter.process, local_tid);
  return MissingOwner(scene, waiter, local_tid);
}

std::optional<Party> ThreadBeforeFork(Scene& scene, const ProcessView& process, Address pthread) {
  for (const ProcessView* ancestor : scene.ForkAncestorsOf(process)) {
    if (const ThreadView* owner = ancestor->ThreadByPthread(pthread)) return LeftByFork(ancestor->pid(), owner->tid());
    if (const exit_record* exit = ExitOf(scene, *ancestor, pthread)) {
      return LeftByFork(ancestor->pid(), static_cast<int>(exit->tid));
    }
  }
  return std::nullopt;
}

std::optional<Party> OwnerByPthread(Scene& scene, const ProcessView& process, Address pthread) {
  if (!LooksLikePointer(pthread)) return std::nullopt;
  if (const ThreadView* owner = process.ThreadByPthread(pthread)) return owner->AsParty();
  if (const exit_record* exit = ExitOf(scene, process, pthread)) return PartyOf(*exit);
  if (std::optional<Party> owner = ThreadBeforeFork(scene, process, pthread)) return owner;
  // glibc keeps the stacks of ended threads for reuse, and their control blocks with them.
  const auto once_had_it = [&](Memory&& memory) { return memory.Follow(pthread, kPthreadSelf) == pthread; };
  if (process.forked() && once_had_it(ProcessMemory(process.parent_pid()))) return LeftByFork(process.parent_pid(), 0);
  if (once_had_it(ProcessMemory(process.live_tid()))) return ExitedThread(scene, process.pid(), 0);
  return std::nullopt;
}

}  // namespace torchbpf

#include "runtimes/ipc/ipc.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <charconv>
#include <ctime>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/ipc/file_locks.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxPolled = 1024;
constexpr int64_t kLongestPollSeconds = 5;
constexpr size_t kMaxPathSize = 4096;
// Listing the job's files is the dearest part of a look, and a busy job is always in some short read or write.
constexpr Nanos kWorthFollowing = 20 * kMillisecond;

bool Is(const ThreadView& thread, std::initializer_list<int64_t> syscalls) {
  return std::ranges::count(syscalls, thread.record.syscall) > 0;
}

// A wait that the world outside the job ends.
SeenWait OutsideWait(const ThreadView& thread, const std::string& kind, std::string what, bool timed = false) {
  return {.resource = {.key = absl::StrCat(kind, ":", thread.tid()),
                       .kind = kind,
                       .what = std::move(what),
                       .parties = {{Party::Kind::kOutside, 0, 0, ""}}},
          .timed = timed,
          .idle = true};
}

SeenWait Sleep(const Scene& scene, const ThreadView& thread) {
  SeenWait wait = OutsideWait(thread, "sleep", "a sleep to end", /*timed=*/true);
  const bool on_clock = Is(thread, {SYS_clock_nanosleep, SYS_restart_syscall});
  const Address time = thread.argument(on_clock ? 2 : Is(thread, {SYS_nanosleep}) ? 0 : 4);
  int64_t seconds = thread.process->memory->Read<int64_t>(time).value_or(INT32_MAX);
  if (on_clock && thread.argument(1) == TIMER_ABSTIME) {
    seconds -= std::min(seconds, thread.argument(0) == CLOCK_REALTIME ? std::time(nullptr) : scene.now / kSecond);
  }
  const thread_history& history = thread.record.history;
  const uint64_t rounds_needed = history.poll.check == FILE_CHECK_NONE ? 1 : 2;
  wait.short_sleep = seconds <= kLongestPollSeconds;
  wait.undecided = wait.short_sleep && history.sleeps < rounds_needed;
  return wait;
}

// A process ends when its main thread does.
Party EndOf(ProcessView& process) {
  const auto main = process.threads.find(process.pid());
  return main != process.threads.end() ? main->second.AsParty() : Party{Party::Kind::kProcess, process.pid(), 0, ""};
}

std::optional<SeenWait> ChildWait(Scene& scene, const ThreadView& thread) {
  if (!Is(thread, {SYS_wait4, SYS_waitid})) return std::nullopt;
  const bool by_id = thread.record.syscall == SYS_waitid;
  const int wanted = by_id && thread.argument(0) != P_PID ? 0 : static_cast<int>(thread.argument(by_id ? 1 : 0));
  Resource resource{.key = absl::StrCat("child:", thread.process->pid(), ":", std::max(wanted, 0)),
                    .kind = "child",
                    .what = wanted > 0 ? "a child process to end" : "any child process to end",
                    .needs_all = false,
                    .basis = "the kernel's list of children"};
  for (ProcessView* child : scene.ChildrenOf(*thread.process)) {
    const bool matches = wanted <= 0 || std::cmp_equal(child->leader.local_pid, wanted) || child->pid() == wanted;
    if (matches && !child->zombie()) resource.parties.push_back(EndOf(*child));
  }
  return SeenWait{.resource = std::move(resource)};
}

SeenWait StorageWait(const ThreadView& thread, absl::string_view action, const std::string& path, bool must_end) {
  std::string mount;
  const std::string where = path.empty() ? "" : " " + DescribePath(thread.tid(), path, mount);
  SeenWait wait = OutsideWait(thread, "io", absl::StrCat(action, where));
  wait.must_end = must_end;
  wait.idle = false;
  wait.resource.advice = mount.empty() ? absl::StrCat("See /proc/", thread.tid(),
                                                      "/stack and the kernel log for what the kernel is doing.")
                         : must_end    ? absl::StrCat("Check the storage behind mount ", mount, ".")
                                       : absl::StrCat("Check that file, and the storage behind mount ", mount,
                                                      ". Opening a FIFO blocks until its other end is opened too.");
  return wait;
}

std::optional<SeenWait> PathWait(const ThreadView& thread) {
  const bool uninterruptible = thread.state() == ThreadState::kUninterruptible;
  const bool second =
      Is(thread, {SYS_openat, SYS_openat2, SYS_newfstatat, SYS_statx, SYS_faccessat, SYS_mkdirat, SYS_unlinkat});
  if (second || Is(thread, {NR_OPEN, NR_STAT, NR_LSTAT, NR_ACCESS, NR_MKDIR, NR_UNLINK, NR_RENAME, SYS_statfs})) {
    const std::string path =
        thread.process->memory->CString(thread.argument(second ? 1 : 0), kMaxPathSize).value_or("");
    const bool opens = Is(thread, {NR_OPEN, SYS_openat, SYS_openat2});
    return StorageWait(thread, opens ? "the opening of" : "access to", path, uninterruptible);
  }
  if (!uninterruptible) return std::nullopt;
  if (Is(thread, {NR_VFORK, SYS_clone, SYS_clone3})) return OutsideWait(thread, "vfork", "a new process to start");
  return StorageWait(thread, thread.record.syscall < 0 ? "a page of memory to be read in" : "uninterruptible I/O", "",
                     true);
}

// A multiprocessing queue's reader keeps the writing end open too, so it never learns that its children have died.
// Which pipes they held is not known, so those that failed are taken to have been its writers, and the last to end
// is if no one else is left.
void AddDeadWriters(const Scene& scene, const ThreadView& reader, Resource& resource) {
  const auto in_queue = [](const ScriptFrame& script) {
    return absl::EndsWith(script.frame.file, "/multiprocessing/connection.py");
  };
  if (reader.helper || reader.script.empty() || !in_queue(reader.script[0])) return;
  const int own = reader.process->pid();
  const auto nameless = [](const Party& party) { return party.kind == Party::Kind::kOutside && party.pid == 0; };
  const bool alone =
      std::ranges::all_of(resource.parties, [&](const Party& party) { return party.pid == own || nameless(party); });
  const std::map<int, int> dead = DeadChildren(scene, own);
  std::vector<Party> gone;
  for (const auto& [pid, status] : dead) {
    const bool last_hope = alone && gone.empty() && pid == dead.rbegin()->first;
    if (status != 0 || last_hope) gone.push_back({Party::Kind::kGone, pid, 0, DescribeExit(status)});
  }
  // Where the reader does not hold the other end itself, that end is simply out of our sight.
  if (gone.empty() || std::ranges::count(resource.parties, own, &Party::pid) == 0) return;
  std::erase_if(resource.parties, nameless);
  std::ranges::copy(gone, std::back_inserter(resource.parties));
  resource.evidence = Evidence::kWeak;
  resource.advice =
      "A queue does not notice that its writer has died. Find why it did, and read with a timeout, "
      "checking that the process is alive.";
}

struct Polled {
  int fd;
  Direction direction;
};

std::vector<Polled> PolledBySet(const ThreadView& thread) {
  std::vector<Polled> polled;
  Memory& memory = *thread.process->memory;
  const size_t count = std::min<size_t>(thread.argument(0), kMaxPolled);
  for (const Direction direction : {Direction::kRead, Direction::kWrite}) {
    const std::vector<uint64_t> bits =
        memory.Words(thread.argument(direction == Direction::kRead ? 1 : 2), (count + 63) / 64);
    for (size_t fd = 0; fd < std::min(count, 64 * bits.size()); ++fd) {
      if ((bits[fd / 64] >> (fd % 64) & 1) != 0) polled.push_back({static_cast<int>(fd), direction});
    }
  }
  return polled;
}

std::vector<Polled> PolledByArray(const ThreadView& thread) {
  std::vector<Polled> polled;
  for (size_t i = 0; i < std::min<size_t>(thread.argument(1), kMaxPolled); ++i) {
    const auto entry = thread.process->memory->Read<pollfd>(thread.argument(0) + i * sizeof(pollfd));
    if (entry && entry->fd >= 0) {
      polled.push_back({entry->fd, (entry->events & POLLOUT) != 0 ? Direction::kWrite : Direction::kRead});
    }
  }
  return polled;
}

// Each line reads "tfd: 5 events: 19 data: ...".
std::vector<Polled> PolledByEpoll(const ThreadView& thread) {
  std::vector<Polled> polled;
  const std::string info =
      ReadFile(ProcPath(thread.tid(), absl::StrCat("fdinfo/", thread.argument(0))), 128 * kMaxPolled).value_or("");
  for (const absl::string_view line : absl::StrSplit(info, '\n')) {
    const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
    int fd = 0;
    uint32_t events = 0;
    if (fields.size() < 4 || fields[0] != "tfd:" || !absl::SimpleAtoi(fields[1], &fd)) continue;
    std::from_chars(fields[3].data(), fields[3].data() + fields[3].size(), events, 16);
    polled.push_back({fd, (events & EPOLLOUT) != 0 ? Direction::kWrite : Direction::kRead});
  }
  return polled;
}

class Ipc : public Runtime {
 public:
  std::optional<SeenWait> WaitOf(Scene& scene, ThreadView& thread) override {
    const bool stopped = !thread.blocked() && thread.state() != ThreadState::kRunning;
    if (stopped) return std::nullopt;
    if (auto wait = LockFilePoll(scene, thread)) return wait;
    if (!thread.blocked()) return std::nullopt;
    if (Is(thread, {SYS_nanosleep, SYS_clock_nanosleep, SYS_restart_syscall}) ||
        (Is(thread, {NR_SELECT, SYS_pselect6}) && thread.argument(0) == 0)) {
      return Sleep(scene, thread);
    }
    if (Is(thread, {NR_PAUSE, SYS_rt_sigsuspend, SYS_rt_sigtimedwait})) {
      return OutsideWait(thread, "signal", "a signal");
    }
    if (Is(thread, {SYS_accept, SYS_accept4})) return OutsideWait(thread, "accept", "a connection");
    if (auto wait = ChildWait(scene, thread)) return wait;
    if (auto wait = FileLockWait(scene, thread)) return wait;
    if (auto wait = TransferWait(scene, thread)) return wait;
    if (auto wait = PollWait(scene, thread)) return wait;
    return PathWait(thread);
  }

 private:
  // The kernel's clock for a sleeping thread can lag, so a thread that has not run since the last look counts too.
  static bool WorthFollowing(const ThreadView& thread) {
    return !thread.ran || static_cast<Nanos>(thread.record.asleep_ns) >= kWorthFollowing;
  }

  static std::optional<SeenWait> TransferWait(Scene& scene, const ThreadView& thread) {
    const bool reads =
        Is(thread, {SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_recvfrom, SYS_recvmsg, SYS_getdents64});
    const bool writes = Is(thread, {SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_sendto, SYS_sendmsg,
                                    SYS_sendfile, SYS_fsync, SYS_fdatasync});
    const bool connects = Is(thread, {SYS_connect});
    if ((!reads && !writes && !connects) || !WorthFollowing(thread)) return std::nullopt;
    const Descriptors& descriptors = Descriptors::Of(scene);
    const file_record* file = descriptors.Find(thread.process->pid(), static_cast<int>(thread.argument(0)));
    if (file == nullptr) return std::nullopt;
    const std::string name = DescribeFile(thread.tid(), *file);
    // A network file system in user space sleeps interruptibly, so the file's type decides and not the thread's state.
    if (S_ISREG(file->mode) || S_ISDIR(file->mode) || S_ISBLK(file->mode)) {
      return StorageWait(thread, reads ? "a read of" : "a write to", name, /*must_end=*/true);
    }
    const Direction direction = writes ? Direction::kWrite : Direction::kRead;
    SeenWait wait{.resource = {.key = absl::StrCat("file:", file->device, ":", file->inode, ":", writes),
                               .kind = absl::StrCat(S_ISFIFO(file->mode)   ? "pipe"
                                                    : S_ISSOCK(file->mode) ? "socket"
                                                                           : "device",
                                                    writes ? "_write" : "_read"),
                               .what = absl::StrCat(writes  ? "room in "
                                                    : reads ? "data from "
                                                            : "",
                                                    name),
                               .needs_all = false,
                               .parties = descriptors.OtherEnd(*file, direction),
                               .basis = "who holds the other end"},
                  .must_end = writes,
                  .idle = reads};
    if (writes) {
      // The kernel wakes a writer only once much has been read, which can take a slow reader a long time.
      wait.turn = file->drained;
      wait.resource.advice =
          "No one is reading at the other end. Read a child's output or results before waiting for "
          "it to end, as Popen.communicate() does.";
    }
    if (reads) AddDeadWriters(scene, thread, wait.resource);
    // A socket may have a timeout that the call does not show.
    wait.timed = S_ISSOCK(file->mode);
    return wait;
  }

  static std::optional<SeenWait> PollWait(Scene& scene, const ThreadView& thread) {
    const bool array = Is(thread, {NR_POLL, SYS_ppoll});
    const bool set = Is(thread, {NR_SELECT, SYS_pselect6});
    if (!array && !set && !Is(thread, {NR_EPOLL_WAIT, SYS_epoll_pwait})) return std::nullopt;
    const uint64_t timeout = thread.argument(array ? 2 : set ? 4 : 3);
    const bool timed = set || Is(thread, {SYS_ppoll}) ? timeout != 0 : static_cast<int>(timeout) >= 0;
    SeenWait wait = OutsideWait(thread, "poll", "input", timed);
    // A loop around a short timeout never sleeps long enough to be part of a finding.
    const bool settled = timed ? static_cast<Nanos>(thread.record.asleep_ns) >= kSecond : WorthFollowing(thread);
    if (!settled) return wait;

    const std::vector<Polled> polled = array ? PolledByArray(thread)
                                       : set ? PolledBySet(thread)
                                             : PolledByEpoll(thread);
    if (polled.empty() || polled.size() >= kMaxPolled) return wait;
    const Descriptors& descriptors = Descriptors::Of(scene);
    std::set<Party> parties;
    for (const auto& [fd, direction] : polled) {
      const file_record* file = descriptors.Find(thread.process->pid(), fd);
      if (file == nullptr) return wait;
      for (Party& party : descriptors.OtherEnd(*file, direction)) parties.insert(std::move(party));
      wait.resource.what = polled.size() > 1 ? absl::StrCat("any of ", polled.size(), " descriptors")
                                             : (direction == Direction::kRead ? "data from " : "room in ") +
                                                   DescribeFile(thread.tid(), *file);
    }
    wait.resource.needs_all = false;
    wait.resource.parties.assign(parties.begin(), parties.end());
    wait.resource.basis = "who holds the other ends";
    return wait;
  }
};

}  // namespace

std::unique_ptr<Runtime> MakeIpc() { return std::make_unique<Ipc>(); }

}  // namespace torchbpf

#include "runtimes/ipc/transfers.h"

#include <netinet/tcp.h>
#include <poll.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <charconv>
#include <set>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/ipc/replies.h"
#include "runtimes/lasting.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxPolled = 1024;
// Listing the job's files is the most expensive part of an inspection, and a busy job is always in some short read or
// write.
constexpr Nanos kWorthFollowing = 20 * kMillisecond;

// The kernel's clock for a sleeping thread can lag, so a thread that has not run since the last inspection counts too.
bool WorthFollowing(const ThreadView& thread) { return !thread.ran || thread.facts.asleep_ns >= kWorthFollowing; }

WaitKind TransferKind(const file_record& file, bool writes) {
  if (S_ISFIFO(file.mode)) return writes ? WaitKind::kPipeWrite : WaitKind::kPipeRead;
  if (S_ISSOCK(file.mode)) return writes ? WaitKind::kSocketWrite : WaitKind::kSocketRead;
  return writes ? WaitKind::kDeviceWrite : WaitKind::kDeviceRead;
}

bool IsListening(const file_record& file) { return S_ISSOCK(file.mode) && file.state == TCP_LISTEN; }

// Changes when data has come. A unix socket counts nothing, and a thread's own count has only what read() gave it.
std::optional<uint64_t> DataSeen(const ThreadView& thread, const file_record& file) {
  const bool uncounted = file.family == AF_UNIX && !IsInFile(thread, "/connection.py");
  return uncounted ? std::nullopt
                   : std::optional(
                         Fingerprint(file.received, file.drained, file.family == AF_UNIX ? thread.facts.io_bytes : 0));
}

void FollowSeveral(const Readings& readings, const ThreadView& thread, const std::vector<Polled>& polled,
                   SeenWait& wait) {
  const Descriptors& descriptors = Descriptors::Of(readings.job);
  std::set<Party> parties;
  for (const auto& [fd, direction] : polled) {
    const file_record* file = descriptors.Find(thread.process->pid(), fd);
    if (file == nullptr) return;
    for (Party& party : descriptors.OtherEnd(*file, direction)) parties.insert(std::move(party));
    wait.resource.listens = wait.resource.listens || IsListening(*file);
  }
  wait.resource.what = absl::StrCat("any of ", polled.size(), " descriptors");
  wait.resource.needs_all = false;
  wait.resource.parties.assign(parties.begin(), parties.end());
  wait.resource.basis = "who holds the other ends";
}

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

}  // namespace

// Each line reads "tfd: 5 events: 19 data: ...".
std::vector<Polled> PolledByEpoll(const ThreadView& thread) {
  std::vector<Polled> polled;
  const std::string info = thread.process->target->ReadKernelFile(
      ProcPath(thread.tid(), absl::StrCat("fdinfo/", thread.argument(0))), 128 * kMaxPolled);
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

SeenWait DescriptorWait(const Readings& readings, const ThreadView& thread, const file_record& file,
                        Direction direction) {
  // A connection that is being made is polled for writing.
  const bool writes = direction == Direction::kWrite && !(file.remote_port != 0 && file.state == TCP_SYN_SENT);
  SeenWait wait{.resource = {.key = absl::StrCat("file:", file.device, ":", file.inode, ":", writes),
                             .kind = IsListening(file) ? WaitKind::kAccept : TransferKind(file, writes),
                             .what = absl::StrCat(writes              ? "room in "
                                                  : IsListening(file) ? "a connection to "
                                                                      : "data from ",
                                                  DescribeFile(thread, file)),
                             .needs_all = false,
                             .parties = Descriptors::Of(readings.job).OtherEnd(file, direction),
                             .basis = "who holds the other end"},
                .idle = !writes};
  // The kernel wakes a writer only once much has been read, which can take a slow reader a long time.
  if (writes) wait.handover_token = file.drained;
  wait.flows = writes;
  writes ? JudgeWrite(readings, thread, file, wait.resource) : JudgeRead(readings, thread, file, wait);
  return wait;
}

std::optional<SeenWait> TransferWait(const Readings& readings, const ThreadView& thread) {
  const bool reads = IsInSyscall(
      thread, {SYS_read, SYS_readv, SYS_pread64, SYS_preadv, SYS_recvfrom, SYS_recvmsg, SYS_getdents64, SYS_connect});
  const bool writes = IsInSyscall(thread, {SYS_write, SYS_writev, SYS_pwrite64, SYS_pwritev, SYS_sendto, SYS_sendmsg,
                                           SYS_sendfile, SYS_fsync, SYS_fdatasync});
  if ((!reads && !writes) || !WorthFollowing(thread)) return std::nullopt;
  const file_record* file =
      Descriptors::Of(readings.job).Find(thread.process->pid(), static_cast<int>(thread.argument(0)));
  if (file == nullptr) return std::nullopt;
  // A network file system in user space sleeps interruptibly, so the file's type decides and not the thread's state.
  if (S_ISREG(file->mode) || S_ISDIR(file->mode) || S_ISBLK(file->mode)) {
    return StorageWait(thread, reads ? "a read of" : "a write to", DescribeFile(thread, *file), /*must_end=*/true);
  }
  SeenWait wait = DescriptorWait(readings, thread, *file, writes ? Direction::kWrite : Direction::kRead);
  // A socket may have a timeout that the call does not show.
  wait.timed = S_ISSOCK(file->mode);
  return wait;
}

std::optional<SeenWait> PollWait(const Readings& readings, const ThreadView& thread) {
  const bool array = IsInSyscall(thread, {NR_POLL, SYS_ppoll});
  const bool set = IsInSyscall(thread, {NR_SELECT, SYS_pselect6});
  if (!array && !set && !IsInSyscall(thread, {NR_EPOLL_WAIT, SYS_epoll_pwait})) return std::nullopt;
  const uint64_t timeout = thread.argument(array ? 2 : set ? 4 : 3);
  const bool timed = set || IsInSyscall(thread, {SYS_ppoll}) ? timeout != 0 : static_cast<int>(timeout) >= 0;
  SeenWait wait = OutsideWait(thread, WaitKind::kPoll, "input", timed);
  wait.polls = timed;
  const bool loops = !thread.library_thread && StaysInPlace(readings.job, thread);
  if (!(timed ? thread.facts.asleep_ns >= kSecond || loops : WorthFollowing(thread))) return wait;
  const std::vector<Polled> polled = array ? PolledByArray(thread) : set ? PolledBySet(thread) : PolledByEpoll(thread);
  if (polled.empty() || polled.size() >= kMaxPolled) return wait;
  const file_record* first = Descriptors::Of(readings.job).Find(thread.process->pid(), polled[0].fd);
  if (first == nullptr) return wait;
  if (polled.size() > 1) {
    FollowSeveral(readings, thread, polled, wait);
    // All that communicate() waits for comes from one child.
    if (IsInFile(thread, "/subprocess.py")) JudgeRead(readings, thread, *first, wait);
    return wait;
  }
  wait = DescriptorWait(readings, thread, *first, polled[0].direction);
  wait.timed = wait.polls = timed;
  const std::optional<uint64_t> data =
      polled[0].direction == Direction::kRead ? DataSeen(thread, *first) : std::nullopt;
  if (timed && data) MakePoll(thread, *data, wait);
  // Between two timeouts it may be doing other work, and then only a death that it has not noticed is news.
  if (timed) DropNoticedDeaths(readings, thread, wait.resource);
  return wait;
}

}  // namespace torchbpf

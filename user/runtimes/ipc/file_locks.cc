#include "runtimes/ipc/file_locks.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "base/text.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/owners.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxLockTableSize = 8 << 20;
constexpr size_t kMaxPlacesInLoop = 64;
constexpr size_t kMaxSmallFiles = 1024;
constexpr uint64_t kLargestLockFile = 4096;
constexpr Nanos kPollSlack = 500 * kMillisecond;
constexpr int64_t kEndOfFile = std::numeric_limits<int64_t>::max();

struct Request {
  std::optional<bool> is_flock;  // The two families of locks do not see each other. Unknown in a poll.
  bool exclusive = true;
  int64_t first = 0;
  int64_t last = kEndOfFile;
};

// The pid on a line of /proc/locks or fdinfo, if that lock is held and stands in the way: -1 for one that has none.
// A line reads "1: FLOCK ADVISORY WRITE 4120 fe:00:1234 0 EOF"; a waiter's has "->" after the number.
std::optional<int> ConflictingOwner(absl::string_view line, uint64_t inode, const Request& request) {
  const std::vector<absl::string_view> fields =
      absl::StrSplit(absl::StripPrefix(line, "lock:"), absl::ByAnyChar(" \t"), absl::SkipEmpty());
  int pid = 0;
  int64_t first = 0;
  int64_t last = kEndOfFile;
  if (fields.size() != 8 || !absl::EndsWith(fields[5], absl::StrCat(":", inode)) ||
      !absl::SimpleAtoi(fields[4], &pid) || !absl::SimpleAtoi(fields[6], &first) ||
      (fields[7] != "EOF" && !absl::SimpleAtoi(fields[7], &last))) {
    return std::nullopt;
  }
  const bool same_family = request.is_flock.value_or(fields[1] == "FLOCK") == (fields[1] == "FLOCK");
  const bool overlaps = first <= request.last && request.first <= last;
  return same_family && overlaps && (request.exclusive || fields[3] == "WRITE") ? std::optional(pid) : std::nullopt;
}

// The locks that are held on each file, read once an inspection for all who wait for it.
struct HeldLocks {
  struct Held {
    const file_record* file = nullptr;
    std::string line;
  };
  std::map<std::pair<uint32_t, uint64_t>, std::vector<Held>> by_file;
  std::optional<std::vector<std::string>> table;
};

// A lock belongs to an open file, which a fork may have passed on, so each descriptor's own fdinfo is what counts.
const std::vector<HeldLocks::Held>& LocksOfDescriptors(const JobView& job, const file_record& wanted) {
  const auto [slot, is_new] = job.notes.Get<HeldLocks>().by_file.try_emplace({wanted.device, wanted.inode});
  for (const file_record* file :
       is_new ? Descriptors::Of(job).WithInode(wanted.device, wanted.inode) : std::vector<const file_record*>()) {
    const std::string info = job.target.ReadKernelFile(
        ProcPath(static_cast<int>(file->pid), absl::StrCat("fdinfo/", file->fd)), kMaxLockTableSize);
    for (const absl::string_view line : absl::StrSplit(info, '\n')) {
      if (absl::StartsWith(line, "lock:")) slot->second.push_back({file, std::string(line)});
    }
  }
  return slot->second;
}

const std::vector<std::string>& LocksOfHost(const JobView& job) {
  std::optional<std::vector<std::string>>& table = job.notes.Get<HeldLocks>().table;
  const auto is_held = [](absl::string_view line) { return !absl::StrContains(line, "->"); };
  if (!table) {
    table.emplace() = absl::StrSplit(job.target.ReadKernelFile("/proc/locks", kMaxLockTableSize), '\n', is_held);
  }
  return *table;
}

Resource FileLock(const JobView& job, const ThreadView& waiter, const file_record& wanted, const Request& request,
                  absl::string_view name) {
  std::set<Party> holders;
  for (const auto& [file, line] : LocksOfDescriptors(job, wanted)) {
    const bool own = file->pid == wanted.pid && (file->fd == wanted.fd || absl::StrContains(line, "POSIX"));
    if (!own && ConflictingOwner(line, wanted.inode, request)) {
      holders.insert({Party::Kind::kProcess, static_cast<int>(file->pid), 0, ""});
    }
  }
  if (holders.empty()) {
    for (const std::string& line : LocksOfHost(job)) {
      const int pid = ConflictingOwner(line, wanted.inode, request).value_or(0);
      if (pid > 0 && pid != waiter.process->pid()) holders.insert(UnwatchedProcess(job.target, pid));
    }
  }
  return {
      .key = absl::StrCat("file_lock:", wanted.device, ":", wanted.inode, ":", request.first, ":", request.exclusive),
      .kind = WaitKind::kFileLock,
      .what = absl::StrCat("the lock on ", name),
      .parties = {holders.begin(), holders.end()},
      .basis = "the kernel's table of file locks",
      .advice = holders.empty() ? Advice{"file_lock_held_elsewhere"} : Advice()};
}

// Splits at punctuation and where a capital follows a small letter, so that "block" and "clock" are not "lock".
bool HasWord(absl::string_view text, Names wanted) {
  std::string word;
  for (size_t i = 0; i <= text.size(); ++i) {
    const char c = i < text.size() ? text[i] : ' ';
    if (!absl::ascii_isalpha(c) || (i > 0 && absl::ascii_isupper(c) && absl::ascii_islower(text[i - 1]))) {
      if (IsOneOf(word, wanted)) return true;
      word.clear();
    }
    if (absl::ascii_isalpha(c)) word += absl::ascii_tolower(c);
  }
  return false;
}

// A loop that checks that a file exists may as well be watching its configuration. Only the name of that file,
// or of the library's function that checks it, can tell.
bool MeantAsLock(const ThreadView& thread, absl::string_view path) {
  const auto says_lock = [](absl::string_view name) {
    return HasWord(name, {"lock", "lck", "lockfile", "lockdir", "filelock", "baton"});
  };
  const auto frame_says_lock = [&](const Frame& frame) {
    return frame.python && !frame.user && (says_lock(frame.function) || says_lock(Basename(frame.file)));
  };
  return says_lock(Basename(path)) || std::ranges::any_of(*thread.stack, frame_says_lock);
}

// The places at which each thread was found while it was seen to poll.
struct TracedLoops {
  struct Loop {
    uint64_t first_ns = 0;
    std::set<uint64_t> places;
  };
  std::map<int, Loop> by_tid;
};

// Between two traces, a loop is taken to go on for as long as its thread is found in it.
bool StaysInLoop(const ThreadView& thread, bool traced) {
  auto& loops = thread.process->State<TracedLoops>().by_tid;
  std::erase_if(loops, [&](const auto& loop) { return !thread.process->threads.contains(loop.first); });
  TracedLoops::Loop& loop = loops[thread.tid()];
  if (loop.first_ns != thread.facts.history.poll.first_ns) loop = {thread.facts.history.poll.first_ns};
  if (traced && loop.places.size() < kMaxPlacesInLoop) loop.places.insert(thread.place);
  if (traced || loop.places.contains(thread.place)) return true;
  if (thread.blocked()) loop.places.clear();
  return false;
}

// It is no wait if the thread's counters move on, as it may be at work on other things in the same loop.
void MakeRetry(const ThreadView& thread, const file_poll& poll, SeenWait& wait) {
  const auto number = static_cast<int>(poll.inode);
  const char* name = strerrorname_np(number);
  const std::string error = name != nullptr ? absl::StrCat(name, ": ", strerrordesc_np(number)) : absl::StrCat(number);
  wait.resource = {.key = absl::StrCat("retry:", thread.tid()),
                   .kind = WaitKind::kRetry,
                   .what = "its next try, after " + error,
                   .advice = {"retries_for_ever"},
                   .reasons = {{"call_keeps_failing", {error}}}};
  wait.request = true;
  wait.idle = thread.library_thread;
  MakePoll(thread, poll.first_ns, wait);
}

// The name alone may be no more than "lock". Whoever has the file open has its whole path.
std::string PathOfPolledLock(const JobView& job, const file_poll& poll, const std::string& name) {
  const std::vector<const file_record*> files = Descriptors::Of(job).WithInode(poll.device, poll.inode);
  const std::string path =
      files.empty() ? ""
                    : PathOfDescriptor(job.target, static_cast<int>(files[0]->pid), static_cast<int>(files[0]->fd));
  return path.empty() ? name : path;
}

struct SmallOpenFiles {
  bool listed = false;
  std::multimap<std::string, const ProcessView*> by_path;
};

const std::multimap<std::string, const ProcessView*>& SmallOpenFilesOf(const JobView& job) {
  auto& files = job.notes.Get<SmallOpenFiles>();
  if (std::exchange(files.listed, true)) return files.by_path;
  for (const auto& [pid, process] : job.processes) {
    for (const file_record* file : Descriptors::Of(job).FilesOf(pid)) {
      if (!S_ISREG(file->mode) || file->sent > kLargestLockFile || files.by_path.size() == kMaxSmallFiles) continue;
      files.by_path.emplace(PathOfDescriptor(job.target, process.live_tid(), static_cast<int>(file->fd)), &process);
    }
  }
  return files.by_path;
}

// A lock file's maker often keeps it open until it removes it. In another container, the path means another file.
void AddKeepers(const JobView& job, const ProcessView& waiter, const std::string& path, Resource& resource) {
  std::set<Party> keepers;
  for (auto [file, end] = SmallOpenFilesOf(job).equal_range(path); file != end; ++file) {
    const ProcessView& keeper = *file->second;
    if (&keeper != &waiter && keeper.leader.pid_namespace == waiter.leader.pid_namespace) {
      keepers.insert({Party::Kind::kProcess, keeper.pid()});
    }
  }
  if (keepers.empty()) return;
  resource.parties = {keepers.begin(), keepers.end()};
  resource.evidence = Evidence::kWeak;
  resource.basis = "who has that file open";
  resource.advice = {};
}

}  // namespace

std::optional<SeenWait> FileLockWait(const JobView& job, const ThreadView& thread) {
  const auto command = static_cast<int>(thread.argument(1));
  Request request{.is_flock = thread.facts.syscall == SYS_flock, .exclusive = (command & LOCK_EX) != 0};
  if (thread.facts.syscall == SYS_fcntl && (command == F_SETLKW || command == F_OFD_SETLKW)) {
    const auto range = thread.process->memory->Read<struct flock>(thread.argument(2));
    request.exclusive = !range || range->l_type == F_WRLCK;
    if (range && range->l_whence == SEEK_SET && range->l_start >= 0) {
      request.first = range->l_start;
      if (range->l_len > 0 && range->l_len < kEndOfFile - range->l_start) {
        request.last = range->l_start + range->l_len - 1;
      }
    }
  } else if (thread.facts.syscall != SYS_flock) {
    return std::nullopt;
  }
  const Descriptors& descriptors = Descriptors::Of(job);
  const file_record* file = descriptors.Find(thread.process->pid(), static_cast<int>(thread.argument(0)));
  if (file == nullptr) return std::nullopt;
  return SeenWait{.resource = FileLock(job, thread, *file, request, DescribeFile(thread, *file)), .handover_token = 0};
}

std::optional<SeenWait> FilePoll(const JobView& job, const ThreadView& thread) {
  const file_poll& poll = thread.facts.history.poll;
  const auto first = static_cast<Nanos>(poll.first_ns);
  const auto last = static_cast<Nanos>(poll.last_ns);
  if (poll.check == FILE_CHECK_NONE || poll.count < 2) return std::nullopt;
  const SyscallTracing tracing = job.TracingOf(thread.tid());
  const Nanos period = (last - first) / static_cast<Nanos>(poll.count - 1);
  const bool lapsed = thread.facts.history.sleeps - poll.sleeps_at_last > 1 ||
                      tracing.until - std::max(last, tracing.since) > 2 * period + kPollSlack;
  const bool traced = tracing.on && last >= tracing.since;
  if (lapsed || !StaysInLoop(thread, traced)) return std::nullopt;
  const std::string path(poll.path, strnlen(poll.path, sizeof poll.path));
  // A loop that works may look for a file in passing, such as one that tells it to stop.
  if (poll.check == FILE_CHECK_MISSING && (!IsInSleep(thread) || thread.library_thread)) return std::nullopt;
  if (poll.check == FILE_CHECK_EXISTS && !MeantAsLock(thread, path)) return std::nullopt;

  SeenWait wait{.timed = true, .until_changed = poll.first_ns, .moves = true};
  // A thread that gets a busy lock every second is still found at its sleep by nearly every inspection.
  wait.ages_only_when_traced = poll.check != FILE_CHECK_MISSING;
  // The sleep before the first check that we saw was part of the loop too, if the thread was already on this line.
  const Nanos start = first >= tracing.since ? std::clamp(thread.in_place_since, first - period, first) : tracing.since;
  wait.age_ns = traced ? job.now - start : 0;
  if (poll.check == FILE_CHECK_ERROR) {
    MakeRetry(thread, poll, wait);
    return wait;
  }
  if (poll.check == FILE_CHECK_LOCK_FAILED) {
    const file_record wanted{
        .pid = static_cast<uint32_t>(thread.facts.pid), .fd = ~0U, .inode = poll.inode, .device = poll.device};
    wait.resource = FileLock(job, thread, wanted, {}, PathOfPolledLock(job, poll, path));
    wait.handover_token = 0;
    return wait;
  }
  const std::string absolute = AbsolutePath(job.target, thread.tid(), path, poll.folder);
  if (poll.check == FILE_CHECK_MISSING) {
    MakePoll(thread, poll.first_ns, wait);
    wait.resource = {.key = "file_poll:" + absolute,
                     .kind = WaitKind::kFilePoll,
                     .what = absl::StrCat("the file ", absolute, " to appear"),
                     .parties = {{.kind = Party::Kind::kOutside}},
                     .advice = {"file_never_written", {absolute}}};
    return wait;
  }
  wait.resource = {.key = "lock_file:" + absolute,
                   .kind = WaitKind::kLockFile,
                   .what = absl::StrCat("the lock file ", absolute, " to go away"),
                   .advice = {"lock_file_left_behind", {absolute}}};
  AddKeepers(job, *thread.process, absolute, wait.resource);
  return wait;
}

}  // namespace torchbpf

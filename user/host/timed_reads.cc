#include "host/timed_reads.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <csignal>
#include <future>
#include <map>
#include <thread>

#include "base/time.h"
#include "host/job_user.h"
#include "host/library_copies.h"

namespace torchbpf {
namespace {

constexpr int kPatienceSeconds = 3;
constexpr int kLongestReadSeconds = 60;
constexpr Nanos kAvoidedFor = 50 * kSecond;
constexpr size_t kMaxStuck = 64;
constexpr size_t kMaxTimeoutsKept = 1024;
constexpr size_t kMaxOwnDescriptors = 1 << 20;
constexpr size_t kCopyChunk = 256 << 10;
constexpr char kGoing = '.';
constexpr char kDone = '!';

// Only the thread that takes the inspections comes here.
struct StuckReads {
  struct Blocked {
    Nanos until = 0;
    int reader = 0;  // For as long as it lives.
  };
  std::map<std::string, Blocked> places;
  std::map<std::string, std::future<absl::StatusOr<std::string>>> reads;
  std::vector<ReadRequest> timeouts;

  static StuckReads& Get() {
    static StuckReads stuck;
    return stuck;
  }

  bool Avoids(const std::string& place) {
    for (auto& [name, blocked] : places) {
      if (blocked.reader != 0 && waitpid(blocked.reader, nullptr, WNOHANG) != 0) blocked.reader = 0;
    }
    std::erase_if(places,
                  [](const auto& entry) { return entry.second.reader == 0 && entry.second.until < MonotonicNow(); });
    return places.contains(place) || places.size() >= kMaxStuck;
  }

  void Note(const ReadRequest& request) {
    if (timeouts.size() < kMaxTimeoutsKept) timeouts.push_back(request);
  }
};

// As unsigned numbers, -1 is the last.
void CloseAllBut(std::array<int, 4> kept) {
  std::ranges::sort(kept, std::less<unsigned>());
  unsigned from = 0;
  bool closed = true;
  for (const unsigned next : kept) {
    if (from < next) closed = syscall(SYS_close_range, from, next - 1, 0) == 0 && closed;
    if (next == ~0U) break;
    from = next + 1;
  }
  if (closed) return;
  // That call came with Linux 5.9.
  for (const int fd : NumberedEntries("/proc/self/fd", kMaxOwnDescriptors)) {
    if (std::ranges::find(kept, fd) == kept.end()) close(fd);
  }
}

// The last thing that the reader said, or nothing if it has fallen silent.
std::optional<char> Await(int progress) {
  const Nanos deadline = MonotonicNow() + kLongestReadSeconds * kSecond;
  char last = kGoing;
  for (Nanos heard = MonotonicNow(); MonotonicNow() < std::min(deadline, heard + kPatienceSeconds * kSecond);) {
    pollfd polled{progress, POLLIN, 0};
    if (poll(&polled, 1, 100) <= 0) continue;
    if (read(progress, &last, 1) != 1) return last;
    heard = MonotonicNow();
  }
  return std::nullopt;
}

}  // namespace

UniqueFd ReaderProcess::Run(const ReadRequest& request, const std::function<bool(ReaderProcess&)>& work) {
  StuckReads& stuck = StuckReads::Get();
  if (stuck.Avoids(request.place)) {
    stuck.Note(request);
    return {};
  }
  UniqueFd copy = NewCopy();
  std::array<int, 2> ends{};
  if (!copy || pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const UniqueFd progress(ends[0]);
  const int pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    sigset_t alarms;
    sigemptyset(&alarms);
    sigaddset(&alarms, SIGALRM);
    sigprocmask(SIG_UNBLOCK, &alarms, nullptr);
    alarm(kLongestReadSeconds);
    CloseAllBut({copy.get(), ends[1], request.kept, -1});
    ReaderProcess reader(copy.get(), ends[1]);
    _exit(work(reader) && write(ends[1], &kDone, 1) == 1 ? 0 : 1);
  }
  close(ends[1]);
  if (pid < 0) return {};
  const std::optional<char> last = Await(progress.get());
  if (!last) {
    kill(pid, SIGKILL);
    stuck.places[request.place] = {MonotonicNow() + kAvoidedFor, pid};
    stuck.Note(request);
    return {};
  }
  waitpid(pid, nullptr, 0);
  return last == kDone ? std::move(copy) : UniqueFd();
}

bool ReaderProcess::Copy(int from, uint64_t offset, uint64_t size) {
  std::vector<char> chunk(std::min<uint64_t>(size, kCopyChunk));
  while (size > 0) {
    const auto at = static_cast<off_t>(offset);
    const ssize_t got = pread(from, chunk.data(), std::min<uint64_t>(size, chunk.size()), at);
    if (got <= 0) return got == 0;
    if (pwrite(copy_, chunk.data(), got, at) != got || write(progress_, &kGoing, 1) != 1) return false;
    if (ends_itself_) alarm(kPatienceSeconds + 1);
    offset += got;
    size -= got;
  }
  return true;
}

bool ReaderProcess::Resize(uint64_t size) const { return ftruncate(copy_, static_cast<off_t>(size)) == 0; }

// Without CAP_KILL we cannot end a process of another user. It ends when it gets nowhere, or finds the pipe closed.
bool ReaderProcess::Become(const TaskStatus& user, const std::string& user_namespace) {
  ends_itself_ = true;
  alarm(kPatienceSeconds + 1);
  return write(progress_, &kGoing, 1) == 1 &&
         BecomeUser(user, UniqueFd(open(user_namespace.c_str(), O_RDONLY | O_CLOEXEC)));
}

// Here a thread will do, as that wait ends with the process.
absl::StatusOr<std::string> ReadMemoryFile(const std::string& path, size_t limit) {
  auto& reads = StuckReads::Get().reads;
  const auto is_ready = [](const auto& read, int seconds) {
    return read.wait_for(std::chrono::seconds(seconds)) == std::future_status::ready;
  };
  std::erase_if(reads, [&](const auto& read) { return is_ready(read.second, 0); });
  const absl::Status timed_out = absl::DeadlineExceededError("a thread that is stuck in the kernel has locked them");
  if (reads.contains(path) || reads.size() >= kMaxStuck) return timed_out;
  std::packaged_task<absl::StatusOr<std::string>()> task([path, limit] { return ReadFile(path, limit); });
  std::future<absl::StatusOr<std::string>> read = task.get_future();
  try {
    std::thread(std::move(task)).detach();
  } catch (const std::system_error& error) {
    return absl::ResourceExhaustedError(error.what());
  }
  if (is_ready(read, kPatienceSeconds)) return read.get();
  reads[path] = std::move(read);
  return timed_out;
}

std::vector<ReadRequest> TakeTimeouts() { return std::exchange(StuckReads::Get().timeouts, {}); }

}  // namespace torchbpf

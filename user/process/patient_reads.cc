#include "process/patient_reads.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <future>
#include <map>
#include <thread>

#include "base/time.h"

namespace torchbpf {
namespace {

constexpr int kPatienceSeconds = 3;
constexpr int kLongestErrandSeconds = 60;
constexpr Nanos kShunnedFor = 50 * kSecond;
constexpr size_t kMaxStuck = 64;
constexpr size_t kMaxTimeoutsKept = 1024;
constexpr size_t kCopyChunk = 256 << 10;
constexpr char kGoing = '.';
constexpr char kDone = '!';

// Only the thread that takes the looks comes here.
struct Ledger {
  struct Shunned {
    Nanos until = 0;
    int courier = 0;  // For as long as it lives.
  };
  std::map<std::string, Shunned> places;
  std::map<std::string, std::future<absl::StatusOr<std::string>>> reads;
  std::vector<Errand> timeouts;

  static Ledger& Get() {
    static Ledger ledger;
    return ledger;
  }

  bool Shuns(const std::string& place) {
    for (auto& [name, shunned] : places) {
      if (shunned.courier != 0 && waitpid(shunned.courier, nullptr, WNOHANG) != 0) shunned.courier = 0;
    }
    std::erase_if(places,
                  [](const auto& entry) { return entry.second.courier == 0 && entry.second.until < MonotonicNow(); });
    return places.contains(place) || places.size() >= kMaxStuck;
  }

  void Note(const Errand& errand) {
    if (timeouts.size() < kMaxTimeoutsKept) timeouts.push_back(errand);
  }
};

void CloseAllBut(int first, int second) {
  unsigned from = 0;
  for (const unsigned kept :
       {static_cast<unsigned>(std::min(first, second)), static_cast<unsigned>(std::max(first, second)), ~0U}) {
    if (from < kept) syscall(SYS_close_range, from, kept - 1, 0);
    from = kept + 1;
  }
}

// The last thing that the courier said, or nothing if it has fallen silent.
std::optional<char> Await(int progress) {
  const Nanos deadline = MonotonicNow() + kLongestErrandSeconds * kSecond;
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

UniqueFd Courier::Send(const Errand& errand, const std::function<bool(Courier&)>& work) {
  Ledger& ledger = Ledger::Get();
  if (ledger.Shuns(errand.place)) {
    ledger.Note(errand);
    return {};
  }
  UniqueFd copy(memfd_create("copy", MFD_CLOEXEC));
  std::array<int, 2> ends{};
  if (!copy || pipe2(ends.data(), O_CLOEXEC) != 0) return {};
  const UniqueFd progress(ends[0]);
  const int pid = fork();
  if (pid == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    alarm(kLongestErrandSeconds);
    CloseAllBut(copy.get(), ends[1]);
    Courier courier(copy.get(), ends[1]);
    _exit(work(courier) && write(ends[1], &kDone, 1) == 1 ? 0 : 1);
  }
  close(ends[1]);
  if (pid < 0) return {};
  const std::optional<char> last = Await(progress.get());
  if (!last) {
    kill(pid, SIGKILL);
    ledger.places[errand.place] = {MonotonicNow() + kShunnedFor, pid};
    ledger.Note(errand);
    return {};
  }
  waitpid(pid, nullptr, 0);
  return last == kDone ? std::move(copy) : UniqueFd();
}

bool Courier::Copy(int from, uint64_t offset, uint64_t size) {
  std::vector<char> chunk(std::min<uint64_t>(size, kCopyChunk));
  while (size > 0) {
    const auto at = static_cast<off_t>(offset);
    const ssize_t got = pread(from, chunk.data(), std::min<uint64_t>(size, chunk.size()), at);
    if (got <= 0) return got == 0;
    if (pwrite(copy_, chunk.data(), got, at) != got || write(progress_, &kGoing, 1) != 1) return false;
    offset += got;
    size -= got;
  }
  return true;
}

bool Courier::Resize(uint64_t size) const { return ftruncate(copy_, static_cast<off_t>(size)) == 0; }

// Here a thread will do, as that wait ends with the process.
absl::StatusOr<std::string> ReadMemoryFile(const std::string& path, size_t limit) {
  auto& reads = Ledger::Get().reads;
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

std::vector<Errand> TakeTimeouts() { return std::exchange(Ledger::Get().timeouts, {}); }

}  // namespace torchbpf

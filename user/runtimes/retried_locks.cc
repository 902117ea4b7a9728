#include "runtimes/retried_locks.h"

#include <map>
#include <string>
#include <utility>

namespace torchbpf {
namespace {

// The least rank of a polled file that is a lock: it is named like one, or the thread tries to take it.
constexpr int kRankOfALock = 2 * FILE_CHECK_EXISTS + 1;

struct Retries {
  struct Past {
    uint64_t last_failure_ns = 0;  // At a file.
    std::string futex;
    uint64_t handovers = 0;
    bool took_over = false;  // It holds a lock that another thread has seen change hands.
  };
  std::map<int, Past> by_tid;
};

// The probes forget the check when it succeeds, and keep the time at which it last failed.
bool GotFile(const ThreadView& thread, Retries::Past& past) {
  const file_poll& poll = thread.facts.history.poll;
  return thread.blocked() && poll.check == FILE_CHECK_NONE && poll.rank >= kRankOfALock &&
         std::exchange(past.last_failure_ns, poll.last_ns) != poll.last_ns;
}

// The two inspections that find it waiting need not follow one another.
bool FutexChangedHands(const ThreadView& thread, const SeenWait& wait, Retries::Past& past) {
  const Resource& lock = wait.resource;
  if (!wait.timed || !wait.needs_tracing || !IsLock(lock.kind) || lock.kind == WaitKind::kGil) return false;
  const bool same = std::exchange(past.futex, lock.key) == lock.key;
  return std::exchange(past.handovers, thread.facts.futex.satisfied) < thread.facts.futex.satisfied && same;
}

}  // namespace

bool RetriedLockChangedHands(const ThreadView& thread, const std::optional<SeenWait>& wait) {
  const ProcessView& process = *thread.process;
  if (thread.runs_on != 0) return false;
  auto& threads = process.State<Retries>().by_tid;
  if (threads.size() > 2 * process.threads.size()) {
    std::erase_if(threads, [&](const auto& past) { return !process.threads.contains(past.first); });
  }
  Retries::Past& past = threads[thread.tid()];
  const bool got_file = GotFile(thread, past);
  const bool took_over = std::exchange(past.took_over, false);
  if (!wait || !FutexChangedHands(thread, *wait, past)) return got_file || took_over;
  // The inspections may keep finding the same one of them waiting.
  const std::vector<Party>& holders = wait->resource.parties;
  if (holders.size() == 1 && process.threads.contains(holders[0].tid)) threads[holders[0].tid].took_over = true;
  return true;
}

}  // namespace torchbpf

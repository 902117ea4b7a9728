#include "runtimes/openmp/openmp.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/futex.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

// libgomp's barrier starts with its number of threads, and the futex is the word after that. The team
// that it belongs to starts a few cache lines earlier, with the same number.
constexpr Address kMaxOffsetInTeam = 320;
constexpr uint32_t kMaxTeamSize = 1 << 16;
constexpr size_t kStaticTlsWords = 2048;
constexpr uint32_t kLockedWithWaiters = 0xffffffff;

bool InGnu(const NativeFrame& frame) { return absl::StartsWith(frame.library(), "libgomp"); }
bool InLlvm(const NativeFrame& frame) { return StartsWithAny(frame.library(), {"libomp", "libiomp"}); }
bool InOpenMp(const NativeFrame& frame) { return InGnu(frame) || InLlvm(frame); }

// Between regions a pool thread has nothing on its stack but the runtime and the C library.
bool OnlyRuntime(const ThreadView& thread) {
  return std::ranges::all_of(thread.native.frames,
                             [](const NativeFrame& frame) { return InOpenMp(frame) || frame.in_libc(); });
}

bool InsideRegion(const ThreadView& thread) {
  return !OnlyRuntime(thread) && std::ranges::any_of(thread.native.frames, InOpenMp);
}

// Each thread keeps a pointer to its team in static TLS, next to its control block.
bool BelongsToTeam(const ThreadView& thread, Address barrier, uint32_t size) {
  Memory& memory = *thread.process->memory;
  for (size_t i = 1; i <= kStaticTlsWords; ++i) {
    const std::optional<Address> word = memory.Read<Address>(thread.pthread() + 8 * i * STATIC_TLS_DIRECTION);
    if (!word) break;
    if (*word < barrier && barrier - *word <= kMaxOffsetInTeam && memory.Read<uint32_t>(*word) == size) return true;
  }
  return false;
}

Resource GnuBarrier(const ProcessView& process, Address futex, uint32_t size) {
  Resource resource{.key = KeyOf(process, futex),
                    .kind = WaitKind::kOpenmpBarrier,
                    .what = absl::StrCat("the rest of its OpenMP team of ", size),
                    .evidence = Evidence::kStrong,
                    .basis = "the team's threads that are not at the barrier"};
  size_t pool_threads = 0;
  for (const auto& [tid, thread] : process.threads) {
    const std::optional<FutexCall> call = FutexCallOf(thread);
    const bool arrived = call && call->address == futex;
    pool_threads += static_cast<size_t>(tid != process.pid() && std::ranges::any_of(thread.native.frames, InGnu));
    if (!arrived && InsideRegion(thread) && BelongsToTeam(thread, futex, size)) {
      resource.parties.push_back(thread.AsParty());
    }
  }
  if (resource.parties.empty() && process.forked() && size > pool_threads + 1) {
    resource.parties = {LeftByFork(process.parent_pid(), 0)};
    resource.evidence = size > process.threads.size() ? Evidence::kStrong : Evidence::kWeak;
    resource.basis = "a team larger than the pool of this forked process";
    resource.advice = {"openmp_pool_forked"};
  }
  return resource;
}

bool AtLlvmBarrier(const ThreadView& thread) {
  const NativeFrame* caller = LibcCallerOf(thread);
  return caller != nullptr && InLlvm(*caller);
}

Resource LlvmBarrier(const ThreadView& waiter) {
  Resource resource{.key = absl::StrCat("openmp:", waiter.process->pid()),
                    .kind = WaitKind::kOpenmpBarrier,
                    .what = "the rest of its OpenMP team",
                    .evidence = Evidence::kWeak,
                    .basis = "the threads that are inside a parallel region"};
  for (const auto& [tid, thread] : waiter.process->threads) {
    if (InsideRegion(thread) && !AtLlvmBarrier(thread)) resource.parties.push_back(thread.AsParty());
  }
  return resource;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const JobView& job = readings.job;
  const std::optional<FutexCall> call = FutexCallOf(thread);
  const NativeFrame* caller = call ? LibcCallerOf(thread) : nullptr;
  if (caller == nullptr || !InOpenMp(*caller)) return std::nullopt;
  const ProcessView& process = *thread.process;
  const std::string key = KeyOf(process, call->address);
  if (OnlyRuntime(thread)) {
    return FutexWait(job, thread,
                     {.key = "idle:" + key, .kind = WaitKind::kOpenmpPool, .what = "the next OpenMP region"});
  }
  if (InLlvm(*caller)) {
    if (!absl::StartsWith(LibcCallOf(thread), "pthread_cond_")) return std::nullopt;
    return FutexWait(job, thread, LlvmBarrier(thread));
  }
  if (caller != thread.native.frames.data() && LibcCallOf(thread) != "syscall") return std::nullopt;
  if (call->expected == kLockedWithWaiters) {
    return LockWait(job, thread,
                    {.key = key, .kind = WaitKind::kOpenmpLock, .what = "an OpenMP lock or critical section"});
  }
  const uint32_t size = process.memory->Read<uint32_t>(call->address - sizeof(uint32_t)).value_or(0);
  if (size < 2 || size > kMaxTeamSize) return std::nullopt;
  return FutexWait(job, thread, GnuBarrier(process, call->address, size));
}

}  // namespace

Runtime OpenMpRuntime() { return {.waits = {{Layer::kThreadPool, WaitOf}}}; }

}  // namespace torchbpf

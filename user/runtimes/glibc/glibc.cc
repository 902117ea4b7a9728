#include "runtimes/glibc/glibc.h"

#include <linux/futex.h>

#include "base/text.h"
#include "runtimes/futex.h"
#include "runtimes/glibc/initializers.h"
#include "runtimes/glibc/lost_pools.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

// The start of pthread_mutex_t, which is part of the ABI.
struct Mutex {
  uint32_t word;
  uint32_t count;
  uint32_t owner;
  uint32_t users;
  uint32_t kind;
};
constexpr uint32_t kRobust = 16;
constexpr uint32_t kPriorityInherit = 32;
constexpr uint32_t kPriorityProtect = 64;
constexpr uint32_t kAllKindBits = 0x3f3;
constexpr uint32_t kContended = 2;

struct RwLock {
  uint32_t readers;
  uint32_t writers;
  uint32_t phase_futex;
  uint32_t writers_futex;
  uint64_t padding;
  uint32_t writer;
};
constexpr int kReaderShift = 3;

struct StreamLock {
  uint32_t word;
  uint32_t count;
  Address owner;
};

constexpr absl::string_view kOwnerField = "the lock's owner field";

// " name" for an address in a global variable, else " at 0x...".
std::string NameOf(const ProcessView& process, Address address) {
  const std::string name = process.space->VariableAt(address);
  return name.empty() ? " at " + Hex(address) : " " + name;
}

// The threads whose registers or live frames hold `address`, other than those that wait next to it.
std::vector<Party> ThreadsThatMention(const ProcessView& process, Address address, size_t size) {
  std::vector<Party> parties;
  for (const auto& [tid, thread] : process.threads) {
    const std::optional<FutexCall> call = FutexCallOf(thread);
    if (thread.library_thread || (call && call->address - address < size)) continue;
    const auto mentions = [&](const NativeFrame& frame) {
      return !frame.in_libc() && std::ranges::count(frame.Values(*process.memory), address) > 0;
    };
    if (std::ranges::any_of(thread.native.frames, mentions)) parties.push_back(thread.AsParty());
  }
  return parties;
}

// One thread's wait on one futex. The form of the call is ambiguous, and a stripped library has no name for the
// functions that it reaches by a tail call, so each reading is also checked against the memory around the futex.
class Classifier {
 public:
  Classifier(const JobView& job, const ThreadView& thread, const FutexCall& call)
      : job_(job), thread_(thread), process_(*thread.process), call_(call), entry_(LibcCallOf(thread)) {}

  SeenWait Classify() {
    for (const auto reading : {&Classifier::AsJoin, &Classifier::AsRwLock, &Classifier::AsMutex, &Classifier::AsStream,
                               &Classifier::AsInitializer, &Classifier::AsFuture, &Classifier::AsInternalLock}) {
      if (std::optional<SeenWait> wait = (this->*reading)()) return *std::move(wait);
    }
    return AsSignal();
  }

 private:
  Resource Describe(WaitKind kind, absl::string_view noun, Address address) {
    return {.key = KeyOf(process_, address), .kind = kind, .what = absl::StrCat(noun, NameOf(process_, address))};
  }

  SeenWait Owned(Resource resource, const std::optional<Party>& owner) {
    if (owner) {
      resource.parties = {*owner};
      resource.basis = std::string(kOwnerField);
    }
    return LockWait(job_, thread_, std::move(resource));
  }

  // libc is not the innermost frame's file where another library makes the syscall itself.
  bool CalledByLibc() const { return LibcCallerOf(thread_) != thread_.native.frames.data() && entry_ != "syscall"; }

  bool OnCondition() const {
    // A waiter that has been signalled and is taking its mutex back is inside the same call.
    return absl::StartsWith(entry_, "pthread_cond_") && call_.command == FUTEX_WAIT_BITSET;
  }

  std::optional<SeenWait> AsJoin() {
    const auto target = process_.by_exit_futex.find(call_.address);
    if (target == process_.by_exit_futex.end()) return std::nullopt;
    return FutexWait(job_, thread_, EndOf(*target->second, "the address that the kernel clears when it exits"));
  }

  std::optional<SeenWait> AsMutex() {
    const std::optional<Mutex> mutex = process_.memory->Read<Mutex>(call_.address);
    // A stripped static program has no frame that says C library, but only a lock waits without the bitset call.
    const bool maybe_static = call_.command != FUTEX_WAIT_BITSET && !thread_.native.frames.empty() &&
                              thread_.native.frames[0].function().empty() &&
                              process_.space->ModuleNamed("libc.") == nullptr;
    if (!mutex || !(CalledByLibc() || maybe_static) || OnCondition() || absl::StartsWith(entry_, "pthread_barrier")) {
      return std::nullopt;
    }
    const uint32_t kind = mutex->kind & ((mutex->kind & kPriorityProtect) != 0 ? 0xfff : ~0U);
    if ((kind & ~kAllKindBits) != 0 || call_.address % 8 != 0) return std::nullopt;
    const bool owner_in_word = (kind & (kRobust | kPriorityInherit)) != 0;
    const uint32_t state = (kind & kPriorityProtect) != 0 ? call_.expected & 3 : call_.expected;
    const uint32_t owner = owner_in_word ? mutex->word & FUTEX_TID_MASK : mutex->owner;
    const bool plausible = owner_in_word ? (mutex->word & FUTEX_WAITERS) != 0
                                         : state == kContended && mutex->users >= 1 && mutex->users < (1U << 22);
    const std::optional<Party> party = plausible ? OwnerByTid(job_, thread_, owner, call_.address) : std::nullopt;
    if (!party && !absl::StartsWith(entry_, "pthread_mutex")) return std::nullopt;

    const Mapping* mapping = process_.space->FileMappingAt(call_.address);
    if (mapping == nullptr || !absl::StartsWith(Basename(mapping->path), "ld-")) {
      return Owned(Describe(WaitKind::kMutex, "mutex", call_.address), party);
    }
    return Owned(
        {.key = KeyOf(process_, call_.address), .kind = WaitKind::kLoaderLock, .what = "the dynamic loader's lock"},
        party);
  }

  std::optional<SeenWait> AsRwLock() {
    if (!absl::StartsWith(entry_, "pthread_rwlock_")) return std::nullopt;
    const Address address = (call_.address & ~Address{7}) - offsetof(RwLock, phase_futex);
    const std::optional<RwLock> lock = process_.memory->Read<RwLock>(address);
    Resource resource = Describe(WaitKind::kRwlock, "read-write lock", address);
    if (!lock || lock->writer != 0) {
      return Owned(std::move(resource), lock ? OwnerByTid(job_, thread_, lock->writer, address) : std::nullopt);
    }
    // Readers leave only their number.
    const size_t readers = lock->readers >> kReaderShift;
    resource.what = absl::StrCat(resource.what, " (", Count(readers, "reader"), ")");
    resource.advice = {"read_lock_has_no_owner"};
    if (std::vector<Party> candidates = ThreadsThatMention(process_, address, sizeof(RwLock));
        candidates.size() == readers) {
      resource.parties = std::move(candidates);
      resource.evidence = Evidence::kGuess;
      resource.basis = "stacks that hold the lock's address";
    }
    return LockWait(job_, thread_, std::move(resource));
  }

  std::optional<SeenWait> AsStream() {
    const std::optional<StreamLock> lock = process_.memory->Read<StreamLock>(call_.address);
    if (!lock || !IsLowLevelLock()) return std::nullopt;
    const std::optional<Party> owner = OwnerByPthread(job_, process_, lock->owner);
    if (!owner) return std::nullopt;
    return Owned(
        {.key = KeyOf(process_, call_.address), .kind = WaitKind::kStdioLock, .what = "the lock of a stdio stream"},
        owner);
  }

  std::optional<SeenWait> AsInitializer() {
    std::optional<Resource> resource = InitializerAwaited(thread_, call_, CalledByLibc() && !OnCondition());
    if (!resource) return std::nullopt;
    return LockWait(job_, thread_, *std::move(resource));
  }

  std::optional<SeenWait> AsFuture() {
    const NativeFrame* caller = LibcCallerOf(thread_);
    if (caller == nullptr || !absl::StartsWith(caller->function(), "std::__atomic_futex_unsigned_base::")) {
      return std::nullopt;
    }
    Resource resource = Describe(WaitKind::kFuture, "std::future", call_.address);
    resource.advice = {"promise_never_set"};
    SeenWait wait = FutexWait(job_, thread_, std::move(resource));
    // wait_for on a future that is set at shutdown is a common way to sleep.
    wait.must_end = !wait.timed;
    wait.idle = wait.timed;
    return wait;
  }

  bool IsLowLevelLock() const {
    return CalledByLibc() && call_.command == FUTEX_WAIT && call_.expected == kContended &&
           !StartsWithAny(entry_, {"pthread_cond_", "pthread_barrier"});
  }

  std::optional<SeenWait> AsInternalLock() {
    if (!IsLowLevelLock()) return std::nullopt;
    return LockWait(job_, thread_,
                    {.key = KeyOf(process_, call_.address),
                     .kind = WaitKind::kLibcLock,
                     .what = absl::StrCat("a lock inside the C library", entry_.empty() ? "" : ", in ", entry_)});
  }

  // All that is left is some way of being told to go on, by no one in particular.
  SeenWait AsSignal() {
    const bool barrier = absl::StartsWith(entry_, "pthread_barrier");
    Resource resource = barrier ? Describe(WaitKind::kBarrier, "barrier", call_.address)
                        : absl::StartsWith(entry_, "pthread_cond_")
                            ? Describe(WaitKind::kCondition, "condition variable", call_.address & ~Address{7})
                        : IsSemaphoreWait(thread_, call_) ? Describe(WaitKind::kSemaphore, "semaphore", call_.address)
                                                          : Describe(WaitKind::kFutex, "futex", call_.address);
    if (!call_.timed) AddUsualWakers(job_, thread_, resource);
    if (!call_.timed && resource.parties.empty() && !IsShared(process_, call_.address)) {
      AddPoolLostInFork(job_, thread_, resource);
    }
    SeenWait wait = FutexWait(job_, thread_, std::move(resource));
    wait.idle = !barrier && thread_.library_thread;
    return wait;
  }

  const JobView& job_;
  const ThreadView& thread_;
  const ProcessView& process_;
  FutexCall call_;
  absl::string_view entry_;
};

// For each thread that spins, what tells whether it has come out of pthread_spin_lock since the last inspection.
struct Spins {
  struct Spin {
    std::unique_ptr<Breakpoint> exit;
    Address returns_to = 0;
    uint64_t number = 0;
  };
  std::map<int, Spin> by_tid;
  uint64_t count = 0;

  uint64_t NumberOf(const ThreadView& thread) {
    const Address returns_to = thread.native.frames.size() > 1 ? thread.native.frames[1].registers.value[REG_IP] : 0;
    Spin& spin = by_tid[thread.tid()];
    if (spin.number == 0 || spin.returns_to != returns_to || (spin.exit && spin.exit->WasHit())) {
      spin.exit.reset();  // A thread has only four debug registers.
      spin = {returns_to != 0 ? thread.process->target->SetBreakpoint(thread.tid(), returns_to) : nullptr, returns_to,
              ++count};
    }
    return spin.number;
  }
};

// A spin lock has no owner field, and its waiter makes no syscall.
std::optional<SeenWait> SpinLockWait(const ThreadView& thread) {
  if (thread.native.frames.empty() || thread.native.frames[0].function() != "pthread_spin_lock") return std::nullopt;
  const ProcessView& process = *thread.process;
  // On Arm it may call helpers for its atomics. It then saves the address, and has the lock's value in that register.
  const auto& registers = thread.native.frames[0].registers.value;
  const Address lock = registers[registers[REG_FIRST_ARGUMENT] > 1 ? int{REG_FIRST_ARGUMENT} : int{kCalleeSaved[0]}];
  const uint32_t word = process.memory->Read<uint32_t>(lock).value_or(0);
  // Without a breakpoint, only a sleep or the caller's variables show that it got the lock and is back for it.
  const NativeFrame* caller = LibcCallerOf(thread);
  const std::vector<uint64_t> variables = caller != nullptr ? caller->Values(*process.memory) : std::vector<uint64_t>();
  return SeenWait{
      .resource = {.key = KeyOf(process, lock),
                   .kind = WaitKind::kSpinLock,
                   .what = "spin lock" + NameOf(process, lock)},
      .until_changed = Fingerprint(word, variables, thread.facts.sleeps, process.State<Spins>().NumberOf(thread)),
      .handover_token = word};
}

void Inspect(const Readings& readings, const ProcessView& process) {
  std::erase_if(process.State<Spins>().by_tid, [&](const auto& spin) { return !process.threads.contains(spin.first); });
  if (process.space->ModuleNamed("ld-musl") == nullptr) return;
  readings.job.AddGap({GapCode::kUnknownLibc,
                       absl::StrCat("pid ", process.pid(), " uses musl, whose locks cannot be read"), process.pid()});
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const JobView& job = readings.job;
  if (thread.state() == ThreadState::kRunning) return SpinLockWait(thread);
  const std::optional<FutexCall> call = FutexCallOf(thread);
  if (!call) return std::nullopt;
  return Classifier(job, thread, *call).Classify();
}

std::optional<SeenWait> MutexWaitOf(const Readings& readings, const ThreadView& thread) {
  return thread.blocked() && absl::StartsWith(LibcCallOf(thread), "pthread_mutex") ? WaitOf(readings, thread)
                                                                                   : std::nullopt;
}

}  // namespace

Runtime GlibcRuntime() {
  return {.inspect = Inspect, .waits = {{Layer::kObstacle, MutexWaitOf}, {Layer::kLibc, WaitOf}}};
}

}  // namespace torchbpf

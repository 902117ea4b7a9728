#include "capture/moments.h"

#include <pthread.h>
#include <sys/syscall.h>

#include <algorithm>
#include <cstring>

#include "analysis/profile.h"
#include "capture/stacks.h"
#include "runtimes/cpython/interpreter.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::kAbsent;

constexpr size_t kMaxNativeStacks = 4096;
constexpr size_t kMaxSites = 20'000;

struct KnownStack {
  uint64_t number = 0;
  NativeStack native;
};

struct Known {
  int space_version = -1;
  uint64_t count = 0;
  std::multimap<std::pair<Address, Address>, KnownStack> natives;  // By instruction and stack pointer.
  absl::flat_hash_map<uint64_t, std::shared_ptr<Site>> by_state;
  std::map<std::pair<std::vector<Frame>, std::string>, std::shared_ptr<Site>> sites;
};

bool SameCallers(const NativeStack& native, Address address, std::span<const char> stack) {
  for (size_t i = 0; i + 1 < native.frames.size(); ++i) {
    const uint64_t offset = native.frames[i].stack_end - sizeof(Address) - address;
    if (offset >= stack.size() || stack.size() - offset < sizeof(Address)) break;
    if (std::memcmp(&stack[offset], &native.frames[i + 1].registers.value[REG_IP], sizeof(Address)) != 0) return false;
  }
  return true;
}

const KnownStack& NativeOf(ProcessView& process, const moment_record& moment, std::span<const char> stack,
                           Known& known) {
  const std::pair<Address, Address> key(moment.registers.value[REG_IP], moment.registers.value[REG_SP]);
  for (auto [entry, end] = known.natives.equal_range(key); entry != end; ++entry) {
    if (SameCallers(entry->second.native, moment.stack_address, stack)) return entry->second;
  }
  if (known.natives.size() >= kMaxNativeStacks) known.natives.clear();
  MemoryThen memory(*process.memory, moment.stack_address, stack);
  return known.natives
      .emplace(key, KnownStack{++known.count, Unwind(moment.registers, nullptr, *process.space, memory)})
      ->second;
}

int KindOffset(const python::Layout& layout) {
  return std::max(layout.minor >= 12 ? layout.frame_owner : layout.frame_is_entry, 0);
}

// The usual reader is run on the frames as they were. Code objects last, so they can be read now.
std::vector<ScriptFrame> ScriptOf(Interpreter& python, const moment_record& moment, std::span<const char> stack) {
  constexpr Address kState = 8;  // No object lies there.
  const python::Layout& layout = python.layout();
  MemoryThen memory(python.memory(), moment.stack_address, stack);
  if (layout.thread_cframe != kAbsent) memory.Set(kState + layout.thread_cframe, moment.cframe);
  memory.Set(layout.thread_frame != kAbsent ? kState + layout.thread_frame : moment.cframe + layout.cframe_frame,
             moment.innermost_frame);
  Address address = moment.innermost_frame;
  for (const python_frame& frame : std::span(moment.python, std::min<size_t>(moment.python_depth, MAX_PYTHON_FRAMES))) {
    memory.Set(address + KindOffset(layout), frame.kind);
    memory.Set(address + layout.frame_code, frame.code);
    memory.Set(address + layout.frame_instruction, frame.instruction);
    memory.Set(address + layout.frame_previous, frame.previous);
    address = frame.previous;
  }
  for (int attempt = 0; attempt < 2; ++attempt, python.memory().Refresh()) {
    python::Objects objects(memory, layout);
    if (const auto frames = python::Frames(objects).StackOf(kState)) return python::ScriptOf(*frames);
  }
  return {};
}

bool AwaitsGil(Interpreter* python, const moment_record& moment) {
  // Its two conditions and their mutexes lie together.
  const auto near = [&](Address gil) {
    return moment.registers.value[REG_FIRST_ARGUMENT] - (gil + python->layout().gil_condition) <
           4 * sizeof(pthread_cond_t);
  };
  return python != nullptr && moment.syscall == SYS_futex && std::ranges::any_of(python->gils(), near);
}

// A short wait is over before its objects can be read, so it is named from its stack. Nothing if no frame tells.
std::optional<std::string> AwaitedInFrames(const std::vector<Frame>& frames) {
  for (const Frame& frame : frames) {
    if (frame.user) break;
    if (frame.python && absl::EndsWith(frame.file, "/dataloader.py") && absl::EndsWith(frame.function, "get_data")) {
      return "DataLoader";
    }
    if (frame.python && absl::EndsWith(frame.file, "/distributed_c10d.py")) return frame.function;
    if (absl::StartsWith(frame.function, "c10d::Reducer::finalize")) return "all_reduce";
    if (absl::StartsWith(Basename(frame.module), "libcuda.so")) return "GPU";
  }
  const auto caller = std::ranges::find_if(
      frames, [](const Frame& frame) { return !absl::StartsWith(Basename(frame.module), "libc."); });
  const auto mutex = [](const Frame& frame) {
    return ContainsAny(frame.function, {"pthread_mutex_", "pthread_rwlock_"});
  };
  return std::any_of(frames.begin(), caller, mutex) ? std::optional<std::string>("mutex") : std::nullopt;
}

const char* AwaitedInSyscall(int64_t number) {
  const auto is = [&](std::initializer_list<int64_t> numbers) { return std::ranges::count(numbers, number) > 0; };
  if (number < 0) return "page fault";
  if (is({SYS_futex})) return "futex";
  if (is({SYS_nanosleep, SYS_clock_nanosleep})) return "sleep";
  if (is({SYS_read, SYS_readv, SYS_pread64, SYS_recvfrom, SYS_recvmsg})) return "read";
  if (is({SYS_write, SYS_writev, SYS_pwrite64, SYS_sendto, SYS_sendmsg, SYS_fsync, SYS_fdatasync})) return "write";
  if (is({NR_POLL, SYS_ppoll, NR_SELECT, SYS_pselect6, NR_EPOLL_WAIT, SYS_epoll_pwait})) return "poll";
  return is({SYS_wait4, SYS_waitid}) ? "child" : "kernel";
}

}  // namespace

std::optional<python_walk> PythonWalkOf(const ThreadView& thread) {
  Interpreter* python = thread.process->readable() ? Interpreter::Of(*thread.process) : nullptr;
  const python::PyThread* own = python != nullptr ? python->ThreadOf(thread) : nullptr;
  if (own == nullptr) return std::nullopt;
  const python::Layout& layout = python->layout();
  const bool direct = layout.thread_frame != kAbsent;
  return python_walk{.state_field = own->state + (direct ? layout.thread_frame : layout.thread_cframe),
                     .in_holder = direct ? -1 : layout.cframe_frame,
                     .previous = layout.frame_previous,
                     .code = layout.frame_code,
                     .instruction = layout.frame_instruction,
                     .kind = KindOffset(layout),
                     .cframe_field = layout.thread_cframe != kAbsent ? own->state + layout.thread_cframe : 0};
}

std::shared_ptr<Site> SiteOfMoment(ProcessView& process, const moment_record& moment, std::span<const char> stack) {
  auto& known = process.State<Known>();
  if (std::exchange(known.space_version, process.space_version) != process.space_version) known.natives.clear();
  if (known.by_state.size() >= kMaxSites) known.by_state.clear();
  Interpreter* python = Interpreter::Of(process);
  const KnownStack& native = NativeOf(process, moment, stack, known);
  const bool sleeps = moment.key != KEY_PREEMPTED && moment.key != KEY_RUNNING;
  const bool gil = sleeps && AwaitsGil(python, moment);
  uint64_t state = Fingerprint(native.number, moment.key, gil);
  for (size_t i = 0; i < std::min<size_t>(moment.python_depth, MAX_PYTHON_FRAMES); ++i) {
    state = Fingerprint(state, moment.python[i].code, static_cast<uint32_t>(moment.python[i].instruction));
  }
  std::shared_ptr<Site>& site = known.by_state[state];
  if (site || known.sites.size() >= kMaxSites) return site;

  std::vector<ScriptFrame> script =
      python != nullptr && moment.python_depth > 0 ? ScriptOf(*python, moment, stack) : std::vector<ScriptFrame>();
  std::vector<Frame> frames = MergeFrames(process, native.native, script);
  // A flame graph shows no instruction, and each would be a stack of its own.
  for (Frame& frame : frames) frame.offset = 0;
  const std::optional<std::string> telling = gil ? "GIL" : sleeps ? AwaitedInFrames(frames) : std::nullopt;
  const std::string awaited = telling.value_or(sleeps                        ? AwaitedInSyscall(moment.syscall)
                                               : moment.key == KEY_PREEMPTED ? kAwaitsCpu
                                                                             : "");
  const auto [slot, is_new] = known.sites.try_emplace({std::move(frames), awaited});
  if (is_new) {
    slot->second = std::make_shared<Site>(
        Site{std::make_shared<const std::vector<Frame>>(slot->first.first), awaited, telling || !sleeps});
  }
  return site = slot->second;
}

}  // namespace torchbpf

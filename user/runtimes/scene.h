// The job as one look finds it: what the runtime modules work from.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/type_map.h"
#include "process/address_space.h"
#include "process/memory.h"
#include "process/unwinder.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct ProcessView;

// A frame of an interpreted language.
struct ScriptFrame {
  Frame frame;
  Address anchor = 0;  // Lies in the native frame that executes it. 0 if unknown.
};

struct ThreadView {
  thread_record record{};
  ProcessView* process = nullptr;
  bool ran = true;  // Since the last look. If not, the stacks below are still the right ones.
  NativeStack native;
  std::vector<ScriptFrame> script;  // Innermost first.
  std::string name;
  Stack stack;
  bool helper = false;
  uint64_t progress = 0;     // A runtime changes it when the thread has moved on to other work on the same lines.
  uint64_t place = 0;        // A hash of that, and of the lines of the user's code that it is on.
  Nanos in_place_since = 0;  // Every look since has found it in that place.

  int tid() const { return static_cast<int>(record.tid); }
  ThreadState state() const;
  // In a sleep of its own choosing, so that its syscall and arguments can be trusted.
  bool blocked() const { return state() == ThreadState::kSleeping || state() == ThreadState::kUninterruptible; }
  uint64_t argument(int index) const;
  Party AsParty() const { return {Party::Kind::kThread, static_cast<int>(record.pid), tid(), ""}; }

  // The innermost native frame whose function's name starts with `prefix`.
  const NativeFrame* FindFrame(absl::string_view prefix) const;
};

struct ProcessView {
  thread_record leader{};
  std::map<int, ThreadView> threads;  // The live ones, by tid.
  absl::flat_hash_map<Address, ThreadView*> by_tls_base;
  absl::flat_hash_map<uint32_t, ThreadView*> by_local_tid;
  absl::flat_hash_map<Address, ThreadView*> by_exit_futex;  // What pthread_join waits on.
  std::unique_ptr<ProcessMemory> memory;                    // These two are null for a zombie or an unreadable process.
  std::unique_ptr<AddressSpace> space;
  int space_version = 0;  // Changes when the process loads or unloads code.
  std::string python_version;
  std::string role;
  bool is_rank = false;
  std::optional<std::string> slurm_job;  // Read once it is a rank.
  std::optional<Claim> claim;
  std::deque<collective_record> collectives;  // Those issued since the last look.
  std::deque<nccl_record> nccl_calls;         // Likewise.
  bool nccl_calls_missed = false;             // Some have been, since its probes were first armed.

  int pid() const { return static_cast<int>(leader.pid); }
  int parent_pid() const { return static_cast<int>(leader.parent_pid); }
  bool forked() const { return (leader.flags & THREAD_FORKED) != 0; }
  bool zombie() const { return threads.empty(); }
  bool readable() const { return space != nullptr; }
  // /proc/PID is of little use once the main thread has exited, but that of any live thread will do.
  int live_tid() const { return threads.empty() || threads.contains(pid()) ? pid() : threads.begin()->first; }

  // A pthread_t, which is also Python's thread ident, equals the thread's TLS base.
  ThreadView* ThreadByPthread(Address pthread) const;

  // What a module has learnt about this process. It lasts until the process ends or calls exec.
  template <typename T>
  T& State() {
    return states.Get<T>();
  }
  TypeMap states;
};

struct Scene {
  Nanos now = 0;
  std::map<int, ProcessView> processes;
  std::deque<exit_record> exits;  // The latest ones since we attached, oldest first.
  uint32_t own_pid_namespace = 0;
  // Whether the syscall programs are on.
  bool syscalls_traced = false;
  // Their latest unbroken spell. It runs until `now` if they are on.
  Nanos traced_since = 0;
  Nanos traced_until = 0;
  std::function<std::vector<file_record>()> list_files;
  std::function<void(int pid)> also_watch;  // From the next look on.
  TypeMap states;                           // What modules share, or keep from one look to the next.

  // What the modules add to the look.
  std::set<Gap> gaps;
  std::vector<Rank> ranks;
  std::vector<Group> groups;
  std::vector<Device> devices;

  ProcessView* FindProcess(int pid);
  // By the pid that `neighbour` knows it by.
  ProcessView* FindLocalProcess(const ProcessView& neighbour, uint64_t local_pid);
  std::vector<ProcessView*> ChildrenOf(const ProcessView& parent);
  // The nearest watched processes from whose memory that of `process` was copied, parent first.
  std::vector<ProcessView*> ForkAncestorsOf(const ProcessView& process);
};

}  // namespace torchbpf

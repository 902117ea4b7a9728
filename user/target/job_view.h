// The job as one inspection finds it: what the readers and the recognisers work from. Only capture changes it.
#pragma once

#include <deque>
#include <map>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "base/type_map.h"
#include "rules/user_code.h"
#include "target/address_space.h"
#include "target/probe.h"
#include "target/target.h"
#include "target/unwinder.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct ProcessView;

// A frame of an interpreted language.
struct ScriptFrame {
  Frame frame;
  Address anchor = 0;  // Lies in the native frame that executes it. 0 if unknown.
  Address code = 0;    // The function's compiled code, and the line on which that begins.
  int first_line = 0;
};

// Hashes of what a thread's frames hold. A change in one is a sign of progress.
struct WorkSigns {
  uint64_t counters = 0;       // Whole numbers.
  uint64_t objects = 0;        // Which objects the user's variables refer to.
  uint64_t library_lines = 0;  // Where it is in a model, an import or a compiler. A loop of sleeps changes this too.
};

// A thread, or an asyncio task that stands as one.
struct ThreadView {
  ThreadFacts facts;
  const ProcessView* process = nullptr;
  bool ran = true;  // Since the last inspection. If not, the stacks below are still the right ones.
  NativeStack native;
  int runs_on = 0;  // For a task: the thread of its event loop.

  // From here on they are set by BuildStacks, so the readers that come before it see those of the last inspection.
  std::vector<ScriptFrame> script;  // Innermost first.
  std::string name;
  std::string short_name;
  Stack stack;
  bool library_thread = false;
  uint64_t progress = 0;     // Changes when the thread has moved on to other work on the same lines.
  uint64_t place = 0;        // A hash of that, and of the lines of the user's code that it is on.
  Nanos in_place_since = 0;  // Every inspection since has found it in that place.

  WorkSigns signs;

  int tid() const { return facts.tid; }
  ThreadState state() const { return facts.state; }
  // In a sleep of its own choosing, so that its syscall and arguments can be trusted.
  bool blocked() const { return state() == ThreadState::kSleeping || state() == ThreadState::kUninterruptible; }
  uint64_t argument(int index) const;
  // Its pthread_t, which is also Python's thread ident. 0 if it is not known.
  Address pthread() const { return facts.tls_base.value_or(0); }
  Party AsParty() const { return {Party::Kind::kThread, facts.pid, tid(), ""}; }

  // The innermost native frame whose function's name starts with `prefix`.
  const NativeFrame* FindFrame(absl::string_view prefix) const;
};

struct ProcessView {
  Target* target = nullptr;
  Classifier* classifier = nullptr;  // One of the job's.
  ThreadFacts leader;
  std::map<int, ThreadView> threads;     // The live ones, by tid.
  std::map<int, ThreadView> coroutines;  // Its suspended asyncio tasks, by ids that no thread can have.
  absl::flat_hash_map<Address, const ThreadView*> by_pthread;
  absl::flat_hash_map<uint32_t, const ThreadView*> by_local_tid;
  absl::flat_hash_map<Address, const ThreadView*> by_exit_futex;  // What pthread_join waits on.
  std::unique_ptr<Memory> memory;                                 // These two are of use only while it is readable.
  std::unique_ptr<AddressSpace> space;
  Nanos program_started = 0;  // By the wall clock. A fork has the code of its parent, and so this too.
  int space_version = 0;      // Changes when the process loads or unloads code.
  mutable std::map<std::string, ProbeInbox> inboxes;  // By probe. Its module takes the records out.

  int pid() const { return leader.pid; }
  int parent_pid() const { return leader.parent_pid; }
  uint32_t uid() const { return leader.uid; }
  bool forked() const { return leader.forked; }
  bool zombie() const { return threads.empty(); }
  bool readable() const { return space != nullptr; }
  // /proc/PID is of little use once the main thread has exited, but that of any live thread will do.
  int live_tid() const { return threads.empty() || threads.contains(pid()) ? pid() : threads.begin()->first; }

  const ThreadView* ThreadByPthread(Address pthread) const;
  template <typename Visitor>
  void ForEachThreadAndCoroutine(Visitor visit) const {
    for (const auto* views : {&threads, &coroutines}) {
      for (const auto& [tid, view] : *views) visit(view);
    }
  }
  bool IsUserSource(const std::string& path) const { return classifier->IsUserSource(path); }

  // What one module remembers of this process, until it ends or calls exec. Modules do not share anything this way:
  // what one needs from another is in Readings.
  template <typename T>
  T& State() const {
    return states.Get<T>();
  }
  mutable TypeMap states;
};

struct JobView {
  Target& target;
  HostFacts host;
  Nanos now = 0;
  Nanos wall_time = 0;
  SyscallTracing tracing;    // Its end is `now` while it is on.
  bool stacks_only = false;  // PyTorch's objects are to be taken as unreadable, as those of an unknown build are.
  UserCode user_code;        // As the user has given it.
  std::map<int, ProcessView> processes;
  std::deque<exit_record> exits;  // The latest ones since we attached, oldest first.
  mutable TypeMap states;         // Like ProcessView::State, for the whole job.
  mutable TypeMap notes;          // Likewise, but they last for one inspection.
  mutable std::set<Gap> gaps;
  mutable Classifier classifier;

  // Whoever meets something that it cannot see says so here. A gap lasts for one inspection.
  void AddGap(Gap gap) const { gaps.insert(std::move(gap)); }

  // The interval in which the calls of the thread's polling loop were traced.
  SyscallTracing TracingOf(int tid) const;

  const ProcessView* FindProcess(int pid) const;
  // By the pid that `neighbour` knows it by.
  const ProcessView* FindLocalProcess(const ProcessView& neighbour, uint64_t local_pid) const;
  std::vector<const ProcessView*> ChildrenOf(const ProcessView& parent) const;
  // Through watched processes only. The last of them is `RootOf(pid)`.
  bool IsDescendant(int pid, int ancestor) const;
  int RootOf(int pid) const;
  // The nearest watched processes from whose memory that of `process` was copied, parent first.
  std::vector<const ProcessView*> ForkAncestorsOf(const ProcessView& process) const;
  // Equal for the processes of one user that descend from one another.
  std::pair<int, uint32_t> TreeOf(const ProcessView& process) const { return {RootOf(process.pid()), process.uid()}; }
};

// A reader's output: a value for each process. One that it has said nothing of has the default.
template <typename T>
class PerProcess {
 public:
  T& operator[](const ProcessView& process) { return values_[process.pid()]; }
  const T& Of(const ProcessView& process) const {
    static const T kNothing{};
    const auto found = values_.find(process.pid());
    return found != values_.end() ? found->second : kNothing;
  }

 private:
  std::map<int, T> values_;
};

}  // namespace torchbpf

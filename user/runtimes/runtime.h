// A runtime module answers two questions about a thread: what does it wait for, and who can provide that?
#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "kernel/probes.h"
#include "runtimes/scene.h"

namespace torchbpf {

// A wait as one look shows it. Capture joins these up over time.
struct SeenWait {
  Resource resource;  // Must not depend on which of its waiters is being explained.
  bool must_end = false;
  bool timed = false;
  bool idle = false;
  // A wait normally ends when its thread runs. With a value here it goes on, for as long as that value, the resource
  // and the thread's place in its code stay the same.
  std::optional<uint64_t> until_changed;
  bool moves = false;  // The thread goes round a loop as it waits, so its place does not count.
  Nanos age_ns = 0;    // If more is known than how long the thread has slept.
  // Set for a resource that can serve others while this waiter sleeps on. A new value means that it did.
  std::optional<uint64_t> turn;
  // A short sleep of which the probes have yet to show whether it is part of a loop that polls for a lock file.
  bool undecided = false;
  bool short_sleep = false;    // Whether or not they have.
  bool needs_tracing = false;  // Only the syscall programs give it `until_changed`.
};

struct SeenTask {
  Task task;
  uint64_t until_changed = 0;
};

class Runtime {
 public:
  virtual ~Runtime() = default;

  // Called for every readable process before any thread is explained. May fill in script frames and thread names.
  virtual void Prepare(Scene& /*scene*/, ProcessView& /*process*/) {}

  // Called once all processes are prepared, for what spans them.
  virtual void Connect(Scene& /*scene*/) {}

  virtual std::optional<SeenWait> WaitOf(Scene& scene, ThreadView& thread) = 0;
  virtual std::optional<SeenTask> TaskOf(Scene& /*scene*/, ThreadView& /*thread*/) { return std::nullopt; }

  // Where entry probes would add history.
  virtual std::vector<ProbeSite> ProbeSites(ProcessView& /*process*/) { return {}; }
};

// Nothing if the library lacks the symbol.
std::optional<ProbeSite> SiteOf(const ProcessView& process, const Module& library, probe_id probe,
                                absl::string_view symbol);

// The most specific first: the first to recognise a wait explains it.
std::vector<std::unique_ptr<Runtime>> MakeRuntimes();

}  // namespace torchbpf

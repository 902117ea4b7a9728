// What a runtime's module gives to capture. It answers two questions about a thread: what does it wait for, and who can
// provide that? registry.cc lists the modules.
//
// Each inspection runs in phases, and a phase sees only what the earlier ones have made:
// 1. Capture lists the threads, and unwinds those that have run.
// 2. The shared readers run, in the order of capture/read_job.cc, and give the Readings.
// 3. Each module's `inspect` is called for each readable process.
// 4. For each thread of such a process, the recognisers are asked from the highest Layer down, until one answers.
// 5. WaitTracker joins those answers with the last inspection's into waits that have an age.
//
// A module reads the machine only through the JobView's Target, and bounds every walk. References into the JobView and
// the Readings last for one inspection. What it wants to remember goes into ProcessView::State.
#pragma once

#include <optional>
#include <vector>

#include "target/job_view.h"

namespace torchbpf {

struct Readings;

// A wait as one inspection shows it. With all but `resource` at their defaults, it began when the thread last ran, and
// ends when it next does.
struct SeenWait {
  Resource resource;  // Must not depend on which of its waiters is being explained.

  // What a long wait means. These two count only where the kind's Outlook leaves them open, and never both hold.
  bool must_end = false;  // It is a wait for an answer.
  bool idle = false;      // It is a wait for work.
  bool timed = false;     // It may give up, so no cycle through it is final before the threshold.

  bool request = false;  // See Wait::request. `idle` then counts whatever the kind.
  bool polls = false;    // See Wait::polls.

  // For a wait that wakes by design. It goes on for as long as this value, the resource's key and the thread's place
  // in its code stay the same.
  std::optional<uint64_t> until_changed;
  bool moves = false;  // Only with `until_changed`: the thread goes round a loop, so its place does not count.
  Nanos age_ns = 0;    // If more is known than how long the thread has slept.
  // It could end and begin again unseen, so the time between two inspections adds nothing to its age.
  bool ages_only_when_traced = false;

  // For a resource that can serve others while this waiter sleeps on, as a lock can. A new value means that it did.
  // Give a constant where only its holders and its other waiters can tell.
  std::optional<uint64_t> handover_token;
  bool flows = false;  // A new `handover_token` means that data has moved, which is progress.

  // These three tell the monitor where tracing would help. They change no verdict.
  bool short_sleep = false;    // It may be one round of a loop that polls for a lock file.
  bool undecided = false;      // Only with `short_sleep`: too few rounds have been traced to tell.
  bool needs_tracing = false;  // It has `until_changed` only while wake-ups are traced.
};

// Makes `wait` one that goes on through its timeouts, until `progress` changes or the thread's own counters do.
void MakePoll(const ThreadView& thread, uint64_t progress, SeenWait& wait);

// Something that a thread has to finish, blocked or not. It is the same task for as long as its kind and
// `until_changed` stay the same.
struct SeenTask {
  Task task;
  uint64_t until_changed = 0;
};

// One wait can be told at many levels: a DataLoader's batch is a Queue's item, which is a semaphore, which is a futex.
// The highest says most, so it wins. Within a layer, the module that is listed first does.
enum class Layer {
  kKernel,      // Descriptors, children, sleeps.
  kLibc,        // Futexes.
  kThreadPool,  // The autograd engine, OpenMP.
  kDevice,      // A call into CUDA or NCCL.
  kRendezvous,  // The making of a group, which may be inside such a call.
  kCollective,
  kLanguage,   // The interpreter's locks and queues. They are in the way of whatever native code the thread is inside.
  kFramework,  // Python libraries that are built on those.
  kObstacle,   // The GIL, a mutex: whatever else the thread wants, it first needs this, and its holder is known.
};

struct WaitRecogniser {
  Layer layer;
  // Nothing if the thread is in no wait that it knows.
  std::optional<SeenWait> (*recognise)(const Readings&, const ThreadView&);
};

struct ProbePlan {
  Probe probe;
  // Asked again only when the process loads code or becomes a rank. Records arrive in ProcessView::inboxes.
  std::vector<ProbeSite> (*sites)(const Readings&, const ProcessView&);
};

struct Runtime {
  // For reading that no other module needs. May be null, as `task` may.
  void (*inspect)(const Readings&, const ProcessView&) = nullptr;
  std::vector<WaitRecogniser> waits;
  std::optional<SeenTask> (*task)(const Readings&, const ThreadView&) = nullptr;
  std::vector<ProbePlan> probes;
  // Adds what the thread is at work on, for those whose Resource::needs name it. May be null.
  void (*provides)(const Readings&, const ThreadView&, std::vector<Provision>&) = nullptr;
};

std::vector<Runtime> AllRuntimes();
std::vector<Probe> ProbesOf(const std::vector<Runtime>& runtimes);

// Empty if `library` is null or lacks the symbol.
std::vector<ProbeSite> SiteAt(const Probe& probe, const ProcessView& process, const Module* library,
                              absl::string_view symbol, uint64_t cookie = 0);

}  // namespace torchbpf

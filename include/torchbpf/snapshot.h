// What was seen of a job: plain data, which the analysis judges without touching the job or needing any privilege.
// docs/design.md describes the file that it is saved as.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchbpf/boxed.h"
#include "torchbpf/device.h"
#include "torchbpf/gap_code.h"
#include "torchbpf/gone_reason.h"
#include "torchbpf/nanos.h"
#include "torchbpf/operation.h"
#include "torchbpf/process_role.h"
#include "torchbpf/python_state.h"
#include "torchbpf/shared_list.h"
#include "torchbpf/shared_string.h"
#include "torchbpf/store_id.h"
#include "torchbpf/time_use.h"
#include "torchbpf/wait_kind.h"

namespace torchbpf {

struct Frame {
  std::string function;  // Empty where there is no symbol.
  std::string file;
  int line = 0;
  std::string module;   // The ELF file; empty for a Python frame.
  uint64_t offset = 0;  // In that file's address space.
  bool python = false;
  bool user = false;            // Not the standard library, an installed package or a system header.
  std::string source;           // The text of the line, in user frames whose file could be read.
  bool source_changed = false;  // Its file is no longer what the job has loaded, so there is no `source`.
  std::string scope;            // From Python 3.11, what its qualified name has before `function`: "Queue".
  // The Classifier sets these two, as it does `user`. They are not saved.
  std::string package;  // The folder, or the single file, of the installed package that it is in.
  uint64_t roles = 0;   // A bit for each FrameRole that the rules give it.

  auto operator<=>(const Frame&) const = default;
};

// Innermost first. Shared, because a blocked thread keeps its stack from one inspection to the next.
using Stack = std::shared_ptr<const std::vector<Frame>>;

// How the parties of a resource are known, from best to worst.
enum class Evidence {
  kProven,  // An owner field, a kernel object or a sequence number.
  kStrong,  // The stacks leave no other reading. Like kProven, it counts without waiting for the threshold.
  kWeak,    // Likely, as a condition's usual wakers are. It counts once the wait is past the threshold.
  kGuess,   // Candidates. They count only if nothing else in the process can proceed.
};

// A circumstance that calls for advice. user/rules/advice.toml has the words for each code.
struct Advice {
  std::string code;
  std::vector<std::string> arguments;

  bool empty() const { return code.empty(); }
  auto operator<=>(const Advice&) const = default;
};

// Names something that a waiter needs and a thread provides, such as a remote task. Neither has to find the other:
// the analysis joins equal keys, after the snapshots of several hosts have been merged.
struct Key {
  std::string name;
  bool on_any_host = false;  // If not, an equal name on another host means something else.

  auto operator<=>(const Key&) const = default;
};

struct Provision {
  Key key;
  Evidence evidence = Evidence::kStrong;
};

// Someone who can release a resource.
struct Party {
  enum class Kind {
    kThread,
    kProcess,  // Any thread of it that is not an idle library thread.
    kGone,     // Has ended, or was left behind by a fork. Ids that cannot be known are 0.
    kOutside,  // Not watched, and so assumed able to proceed.
  };
  Kind kind = Kind::kThread;
  int pid = 0;
  int tid = 0;
  // To be shown. For kGone, how it went; for kOutside, what it is; for a rank's thread, how far it has come.
  std::string note;
  std::optional<int> rank;
  std::string connection;  // For kOutside at the far end of a TCP connection: Connection::Ends of the near one.
  Ending ending;           // For kGone.
  std::string name;        // For a thread that is kGone, if it is known.
  bool coroutine = false;  // What is kGone is an asyncio task.

  auto operator<=>(const Party&) const = default;
};

// One rank's view of a group.
struct Member {
  int rank = 0;
  int64_t issued = 0;
  int issuer_tid = 0;  // The thread that issued its last collective, if the probes saw that.
  std::vector<Operation> pending;
  SharedList<Operation> recent;     // Oldest first, from the probes or the Flight Recorder.
  std::vector<Tally> launches;      // Where the backend counts by kind.
  bool completion_unknown = false;  // `pending` is empty only because no one keeps track of what has finished.
  bool counts_transfers = false;    // Its numbers may also count batches of sends and receives, and so be too high.
};

// A process group, whatever its backend.
struct Group {
  StoreId job;
  SharedString name;
  SharedString backend;
  SharedList<int> ranks;
  std::vector<Member> members;  // Those of them that were seen to have the group, or to be making it.
  bool exact = true;            // False where it had to be pieced together from stacks.
  bool on_device = false;       // Its calls return once they are queued on a GPU.
  bool uncounted = false;       // Some of its work is in no count, as that of a replayed CUDA graph is not.
  int layer = 0;                // Tells apart the groups of one name: on the CPU, on the GPU, and in the making.
  bool guessed = false;         // A bare communicator, some of whose `ranks` are elsewhere and so not known.
  bool meshed = false;          // Each of its ranks keeps a TCP connection to every other.
};

// A rank that has none of these is unseen too.
struct Rank {
  enum class State { kLive, kGone, kUnseen };
  StoreId job;
  int rank = 0;
  State state = State::kLive;
  int pid = 0;
  SharedString note;  // For kGone, how it went: in words, and as a fact.
  Ending ending;
  bool secondary = false;  // Its process is known by its rank in another job. These come first in an inspection.
};

// What a thread waits for in a group. The analysis works out the parties, as they may be in another snapshot.
struct GroupWait {
  int group = 0;  // An index into Inspection::groups.
  int rank = 0;
  Operation operation;
  bool joining = false;
  std::optional<Nanos> timeout_in_ns;
  bool undelivered = false;  // The rank has sent data to a peer that the network has not delivered.
};

// A wait for whatever a process has queued on its GPU. The analysis works out which operation holds that up.
struct DeviceWait {
  int pid = 0;
  SharedString call;      // Such as "cudaStreamSynchronize".
  bool entering = false;  // It is inside NCCL, so its latest operation has not reached the GPU.
  bool relays = false;    // A watchdog's, on behalf of a rank none of whose own threads waits.
  SharedString group;     // The name of the one that the call is destroying, if that is known.
  bool loads = false;     // It loads a kernel, which waits for all of the GPU's streams.
};

// What a process that waits to join a job takes that job to be.
struct Belief {
  std::optional<int> rank;
  int size = 0;
  StoreId store;
  std::string id;                    // Of torchrun's rendezvous.
  bool agent = false;                // It is torchrun's agent, whose `rank` and `size` count hosts.
  bool unconnected = false;          // It has no connection to its TCP store.
  bool local_file = false;           // Its store is a file that no other host can open.
  std::optional<int> size_launched;  // How many ranks torchrun has started.
};

struct Resource {
  SharedString key;  // Equal for the same thing, also across processes and inspections.
  OpenEnum<WaitKind> kind;
  SharedString what;  // Completes "waits for ...".
  bool needs_all = true;
  std::vector<Party> parties;  // Empty where no one is known.
  Evidence evidence = Evidence::kProven;
  SharedString basis;  // Where the parties were read from.
  Advice advice;       // What to try when the trouble ends at this resource.
  // For what can change hands while a waiter sleeps on: for how long it has not, at least.
  std::optional<Nanos> unchanged_ns;
  Boxed<GroupWait> in_group;
  Boxed<DeviceWait> on_device;
  // The code of every Python thread and task was searched, and `parties` has all that could release it.
  bool searched = false;
  bool listens = false;  // One of the descriptors is a listening socket.
  Boxed<Belief> belief;
  // The threads that provide any of these are its parties. Only if there are none do `parties` stand.
  std::vector<Key> needs;
  std::vector<Advice> reasons;  // What was read that may explain the wait. Each is worded as advice is.
};

struct Wait {
  int resource = 0;         // An index into Inspection::resources.
  bool must_end = false;    // It starts a stall, whoever waits and whatever its provider does.
  bool timed = false;       // It may give up, so no cycle through it is final before the threshold.
  bool idle = false;        // Waiting for work to arrive.
  Nanos first_seen_ns = 0;  // The time of the first inspection that showed this very wait.
  Nanos age_ns = 0;         // At least.
  // A wait for an answer that may rightly take long. It starts a stall only if a main thread depends on it, and no work
  // goes on behind it.
  bool request = false;
  bool polls = false;  // It is a loop around a timeout, which may also be watching something that we do not see.
};

// Sets what follows from the kind of wait alone.
inline void ApplyOutlook(Outlook outlook, Wait& wait) {
  if (outlook == Outlook::kVaries || wait.request) return;
  wait.must_end = outlook == Outlook::kMustEnd;
  if (outlook != Outlook::kIdleInLibrary) wait.idle = outlook == Outlook::kIdle;
}

// Something that a thread is in the middle of and has to finish, whether it is blocked or not.
// It is a rule file's [[task]]. An asyncio task is something else: a Thread with `runs_on`.
struct Task {
  std::string kind;
  std::string what;  // Completes "is in ...".
  Advice advice;
  bool excused_by_progress = false;  // No stall while the threads that it waits for keep working.
  Nanos first_seen_ns = 0;
  Nanos age_ns = 0;
};

// What shows that a thread's work gets somewhere: an output that grows, a finite loop that advances, subtasks that end.
struct Result {
  Advice what;       // Worded as advice is.
  Nanos age_ns = 0;  // Since it was last seen.
};

enum class ThreadState { kRunning, kSleeping, kUninterruptible, kStopped, kTraced };

struct Thread {
  int pid = 0;
  int tid = 0;
  Nanos start_ns = 0;
  SharedString name;
  ThreadState state = ThreadState::kRunning;
  Nanos asleep_ns = 0;    // Since it last ran, at least.
  Nanos in_place_ns = 0;  // For how long every inspection has found it on the same line of the user's code.
  Nanos cpu_ns = 0;
  uint64_t io_bytes = 0;
  bool library_thread = false;  // Started by a library, and running none of the user's code.
  Stack stack;
  std::optional<Wait> wait;
  Boxed<Task> task;
  bool whole_stack = false;  // It was unwound to the start of the thread.
  SharedString short_name;   // Where part of `name` says no more than the stack does.
  int runs_on = 0;           // For an asyncio task, whose `tid` is made up: the thread of its event loop.
  // For how long it has shown no sign of progress, at least. Empty in snapshots of the first release.
  std::optional<Nanos> quiet_ns;
  bool moved = false;  // That time began with a sign, and not just with our watching.
  bool loops = false;  // It has woken several times in that time.
  bool busy = false;   // Since the last inspection it has used a CPU, or wanted one, for a good part of the time.
  // These two, and the last three, are read only while it stands still or keeps other ranks waiting.
  std::optional<std::vector<Branch>> branches;  // Innermost first. Nothing unless all of them are known.
  bool unreduced = false;  // DDP has some gradients of its last backward pass, and still expects the rest.
  std::vector<Provision> provides;
  Values values;
  SharedList<Interned<Decision>> decisions;
  SharedString submodule;  // The part of a model that it is in, such as "layers.3".
  // These three are read only while it stands still, or some wait lasts.
  Boxed<Result> result;
  std::optional<Nanos> results_watched_ns;  // For how long one would have been seen.
  SharedString error;                       // The class of the exception that a loop of it keeps catching.
};

// What a launcher has told a process that is in no group yet.
struct Claim {
  int rank = 0;
  StoreId job;  // Empty if the store is not known.
};

struct Process {
  int pid = 0;
  int parent_pid = 0;
  int local_pid = 0;  // In its own PID namespace.
  Nanos start_ns = 0;
  SharedString name;
  SharedString role;  // To be shown, such as "DataLoader worker 1".
  SharedString python_version;
  bool zombie = false;
  SharedString host;
  SharedString slurm_job;  // Of a rank.
  Boxed<Claim> claim;
  OpenEnum<ProcessRole> role_kind;
  SharedString title;                   // What it runs, such as "train.py", "ffmpeg" or "ForkPoolWorker-2".
  std::vector<std::string> user_paths;  // The installed package that it was started from, and those of --user-code.
  bool listening = false;               // It has a listening socket. Looked up only while its main thread rests.
  std::vector<std::string> ignored;     // The patterns of --ignore.
  std::optional<uint32_t> owner;        // The user who could attach a debugger to it. Only the daemon notes it.
  std::optional<int64_t> steps;         // A rank's backward passes so far. Likewise.
  SharedString torch_version;           // Of a rank.
  bool from_dump = false;               // All that is known of it is its Flight Recorder's dump. Not saved.
  std::optional<uint32_t> uid;          // Its real user. Empty in the snapshots of 0.1.0.
  // What is installed outside site-packages: packages, and with a slash at the end the folders that hold packages.
  std::vector<std::string> library_paths;
};

// One end of a TCP connection whose other end is not on this host.
struct Connection {
  enum class Use { kOther, kStore, kRanks };  // By its ports.
  int pid = 0;
  std::string local;  // Such as "10.0.0.7:29500".
  std::string remote;
  Use use = Use::kOther;
  uint64_t sent = 0;  // Bytes, the queued ones too. May be one too many.
  uint64_t received = 0;
  bool unanswered = false;  // The kernel has sent again, more than once, and heard nothing.
  int peer_pid = 0;         // In a merged inspection. Not saved.
  bool connecting = false;  // It has never been answered.

  std::string Ends() const { return local + " " + remote; }
};

// What the host says of its hardware.
struct HostEvent {
  std::string kind;  // docs/report.schema.json lists them.
  std::string text;
  std::string host;
};

// Something that could not be seen.
struct Gap {
  OpenEnum<GapCode> code;
  std::string message;
  int pid = 0;
  bool could_hide_finding = code.row().could_hide_finding;
  std::string command;  // That would close it.
  std::string host;     // In a merged inspection, where it comes from one.

  auto operator<=>(const Gap&) const = default;
};

struct ProbeStatus {
  std::string name;
  std::string state;  // "on", "off_budget", "off" or "unavailable".
  uint64_t hits = 0;
  double hits_per_second = 0;  // When it was last on.
};

// One thing that a training thread spends time on.
struct Occupation {
  OpenEnum<TimeUse> use;
  Stack stack;
  std::string operation;  // Such as "all_reduce", if it waits for other ranks and its stack tells.
  // The thread at the end of its chain of waits, which is itself if it waits for no other. It may have ended since.
  int end_pid = 0;
  int end_tid = 0;
  std::string end_label;
  OpenEnum<TimeUse> end_use;
  Stack end_stack;
  std::string rival;          // What keeps that thread from a CPU, in words.
  bool writes_file = false;   // That thread is in a large write to a regular file.
  bool handles_file = false;  // It opens, closes, flushes, renames or removes one.
  bool delegates = false;     // It waits for a program or a native thread with no line to show, which has `end_use`.
};

// What a thread that has no timeline has computed at one stack.
struct OtherWork {
  std::string label;
  Stack stack;
  Nanos cpu_ns = 0;
};

// Who wants the CPUs that a process may use, itself included.
struct CpuDemand {
  int cpus = 0;
  bool limited = false;  // A cgroup allows no more, and has held it back.
  int threads = 0;       // Those that were runnable for a good part of the time, and the processes that have them.
  int processes = 0;
  int pools = 0;           // How many of those processes have a thread pool at work, such as OpenMP's.
  Nanos work_ns = 0;       // The CPU time of them all, except for spinning in such pools.
  int pool_threads = 0;    // Those in its own pool, besides the thread that trains.
  Nanos pool_work_ns = 0;  // Their part of the work.
  Nanos own_work_ns = 0;   // That thread's part, without its spinning for a GPU or for other ranks.
};

// The function that torch.compile has compiled most often of late.
struct Recompilation {
  Stack function;  // One frame, at its first line.
  int64_t count = 0;
  int64_t while_recording = 0;
  std::string guard;  // The one that failed last.
};

// What the thread that trains in one process did while `slow` recorded. Times count from the start of that.
struct Timeline {
  int pid = 0;
  int tid = 0;
  std::vector<Occupation> occupations;
  std::vector<int> order;  // Indices into those, each with its duration.
  std::vector<Nanos> durations_ns;
  std::vector<Nanos> nccl_calls_ns;  // Empty unless all were seen.
  std::optional<int64_t> steps;      // Backward passes.
  Nanos library_cpu_ns = 0;          // For how long the process's library threads ran, or wanted to.
  Nanos sample_period_ns = 0;        // Between the copies of a running thread's stack.
  std::optional<CpuDemand> demand;
  std::optional<Recompilation> recompilation;
  std::vector<OtherWork> others;  // Of the whole job on its host. Only the first timeline has them.
};

// The ids of a merged inspection are its own, as those of two hosts may be equal. This leads back from them.
struct Origins {
  struct Source {
    SharedString host;
    Nanos elapsed_ns = 0;  // Between its two inspections.
  };
  struct Id {
    int source = 0;
    int id = 0;
  };
  std::vector<Source> sources;
  std::vector<Id> ids;
  std::vector<std::string> hosts;  // Each once, in order.
};

// The job at one moment.
struct Inspection {
  Nanos time_ns = 0;  // Monotonic time of the host.
  std::vector<Process> processes;
  std::vector<Thread> threads;
  std::vector<Resource> resources;
  std::vector<Rank> ranks;
  std::vector<Group> groups;
  std::vector<Device> devices;
  std::vector<HostEvent> host_events;
  std::vector<Gap> gaps;
  std::vector<ProbeStatus> probes;
  std::vector<Connection> connections;
  std::shared_ptr<const Origins> origins;  // Null unless it is merged. Not saved.
  std::vector<Timeline> timelines;         // In the last inspection that `slow` takes.
  int folded_threads = 0;  // Idle threads of libraries that were only counted as many hosts were read. Not saved.

  // A pid or a tid as its own host shows it.
  int HostId(int id) const { return origins && id != 0 ? origins->ids.at(id).id : id; }
  const Origins::Source* SourceOf(int id) const {
    return origins && id != 0 ? &origins->sources.at(origins->ids.at(id).source) : nullptr;
  }
};

// Whose a job is. What is not known is empty.
struct JobLabels {
  std::string id;  // The pid of its oldest process, when it was first seen.
  std::string user;
  std::string cgroup;
  std::string slurm_job;
  std::string pod;
};

// The end of a process, after the inspections or among them.
struct Exit {
  int pid = 0;
  std::string host;
  std::optional<int> rank;
  std::string name;     // Its role or its title.
  int64_t unix_ms = 0;  // By its own host's clock.
  Ending ending;
  bool out_of_memory = false;  // The kernel killed it for that.
  std::string last_error;      // In its standard error, which others may share. Read only for the first to die.
};

struct Snapshot {
  std::string host;
  int64_t unix_time = 0;
  Nanos threshold_ns = 0;               // What the capture was told to look for.
  std::vector<Inspection> inspections;  // Oldest first. A finding has to hold in the last two.
  std::optional<JobLabels> job;         // In an incident.
  std::vector<Exit> exits;              // In that of a job which died: from the first death on, in order.
  std::string captured_by;              // The version of torchbpf. Empty if that was 0.1.0, or if several were merged.
};

}  // namespace torchbpf

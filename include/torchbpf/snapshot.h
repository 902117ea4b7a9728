// What was seen of a job: plain data, which the analysis judges without touching the job or needing any privilege.
// docs/formats.md describes the file that it is saved as.
#pragma once

#include <compare>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "torchbpf/shared_list.h"

namespace torchbpf {

using Nanos = int64_t;
inline constexpr Nanos kMillisecond = 1'000'000;
inline constexpr Nanos kSecond = 1000 * kMillisecond;

struct Frame {
  std::string function;  // Empty where there is no symbol.
  std::string file;
  int line = 0;
  std::string module;   // The ELF file; empty for a Python frame.
  uint64_t offset = 0;  // In that file's address space.
  bool python = false;
  bool user = false;   // Not the standard library, an installed package or a system header.
  std::string source;  // The text of the line, in user frames whose file could be read.

  auto operator<=>(const Frame&) const = default;
};

// Innermost first. Shared, because a blocked thread keeps its stack from one look to the next.
using Stack = std::shared_ptr<const std::vector<Frame>>;

// How the parties of a resource are known, from best to worst.
enum class Evidence {
  kProven,  // An owner field, a kernel object or a sequence number.
  kStrong,  // The stacks leave no other reading. Like kProven, it counts without waiting for the threshold.
  kWeak,    // Likely, as a condition's usual wakers are. It counts once the wait is past the threshold.
  kGuess,   // Candidates. They count only if nothing else in the process can proceed.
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
  std::string note;  // For kGone, how it went; for kOutside, what it is; for a rank's thread, how far it has come.
  std::optional<int> rank;
  std::string connection;  // For kOutside at the far end of a TCP connection: Connection::Ends of the near one.

  auto operator<=>(const Party&) const = default;
};

// The name of an operation of which only the number is known. It matches any other.
inline constexpr const char* kSomeCollective = "collective";

// A collective, a send or a receive, or the making of a group. Ranks are global ones.
struct Operation {
  std::string name;
  int64_t sequence = 0;          // Its place among the group's collectives, from 1. 0 for anything else.
  std::optional<int64_t> count;  // Only where all ranks have to give the same.
  std::string dtype;
  std::optional<int> root;
  std::optional<int> peer;

  auto operator<=>(const Operation&) const = default;
};

// How many collectives of one kind a rank has launched.
struct Tally {
  std::string name;
  int64_t count = 0;

  auto operator<=>(const Tally&) const = default;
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
};

// A process group, whatever its backend.
struct Group {
  std::string job;
  std::string name;
  std::string backend;
  SharedList<int> ranks;
  std::vector<Member> members;  // Those of them that were seen to have the group, or to be making it.
  bool exact = true;            // False where it had to be pieced together from stacks.
  bool on_device = false;       // Its calls return once they are queued on a GPU.
  bool uncounted = false;       // Some of its work is in no count, as that of a replayed CUDA graph is not.
  int layer = 0;                // Tells apart the groups of one name: on the CPU, on the GPU, and in the making.
  bool guessed = false;         // A bare communicator, some of whose `ranks` are elsewhere and so not known.
};

// A rank that has none of these is unseen too.
struct Rank {
  enum class State { kLive, kGone, kUnseen };
  std::string job;  // Names the store that its ranks share.
  int rank = 0;
  State state = State::kLive;
  int pid = 0;
  std::string note;  // For kGone, how it went.
};

// What a thread waits for in a group. The analysis works out the parties, as they may be in another snapshot.
struct GroupWait {
  int group = 0;  // An index into Look::groups.
  int rank = 0;
  Operation operation;
  bool joining = false;
  std::optional<Nanos> timeout_in_ns;
  bool undelivered = false;  // The rank has sent data to a peer that the network has not delivered.
};

// A wait for whatever a process has queued on its GPU. The analysis works out which operation holds that up.
struct DeviceWait {
  int pid = 0;
  std::string call;       // Such as "cudaStreamSynchronize".
  bool entering = false;  // It is inside NCCL, so its latest operation has not reached the GPU.
  bool relays = false;    // A watchdog's, on behalf of a rank none of whose own threads waits.
};

struct Resource {
  std::string key;   // Equal for the same thing, also across processes and looks.
  std::string kind;  // A stable name, such as "mutex".
  std::string what;  // Completes "waits for ...".
  bool needs_all = true;
  std::vector<Party> parties;  // Empty where no one is known.
  Evidence evidence = Evidence::kProven;
  std::string basis;   // Where the parties were read from.
  std::string advice;  // What to try when the trouble ends at this resource.
  // For what can change hands while a waiter sleeps on: for how long it has not, at least.
  std::optional<Nanos> unchanged_ns;
  std::optional<GroupWait> in_group;
  std::optional<DeviceWait> on_device;
};

struct Wait {
  int resource = 0;         // An index into Look::resources.
  bool must_end = false;    // Only such a wait can start a stall.
  bool timed = false;       // It may give up, so no cycle through it is final before the threshold.
  bool idle = false;        // Waiting for work to arrive.
  Nanos first_seen_ns = 0;  // The time of the first look that showed this very wait.
  Nanos age_ns = 0;         // At least.
};

// Something that a thread is in the middle of and has to finish, whether it is blocked or not.
struct Task {
  std::string kind;
  std::string what;  // Completes "is in ...".
  std::string advice;
  bool excused_by_progress = false;  // No stall while the threads that it waits for keep working.
  Nanos first_seen_ns = 0;
  Nanos age_ns = 0;
};

enum class ThreadState { kRunning, kSleeping, kUninterruptible, kStopped, kTraced };

struct Thread {
  int pid = 0;
  int tid = 0;
  Nanos start_ns = 0;
  std::string name;
  ThreadState state = ThreadState::kRunning;
  Nanos asleep_ns = 0;    // Since it last ran, at least.
  Nanos in_place_ns = 0;  // For how long every look has found it on the same line of the user's code.
  Nanos cpu_ns = 0;
  uint64_t io_bytes = 0;
  bool helper = false;  // Started by a library, and running none of the user's code.
  Stack stack;
  std::optional<Wait> wait;
  std::optional<Task> task;
};

// What a launcher has told a process that is in no group yet.
struct Claim {
  int rank = 0;
  std::string job;  // Empty if the store is not known.
};

struct Process {
  int pid = 0;
  int parent_pid = 0;
  int local_pid = 0;  // In its own PID namespace.
  Nanos start_ns = 0;
  std::string name;
  std::string role;  // Such as "DataLoader worker 1".
  std::string python_version;
  bool zombie = false;
  std::string host;
  std::string slurm_job;  // Of a rank.
  std::optional<Claim> claim;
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
  int peer_pid = 0;         // In a merged look. Not saved.

  std::string Ends() const { return local + " " + remote; }
};

// An operation in the queue of a GPU.
struct Queued {
  int group = 0;  // An index into Look::groups.
  Operation operation;
  uint64_t stream = 0;
  bool unfinished = false;  // Known to be. Otherwise it is only known to have been launched.
  std::optional<Nanos> timeout_in_ns;
};

struct Communicator {
  uint64_t address = 0;
  std::string id;  // NCCL's commHash, which all its ranks share.
  int rank = 0;
  int size = 0;
  int device = 0;
  std::vector<Tally> launches;
};

// A call into NCCL, as a probe saw it. Ranks are those of the communicator.
struct NcclCall {
  std::string function;
  int tid = 0;
  uint64_t communicator = 0;
  Operation operation;  // With its count, whether or not ranks must agree on that.
  uint64_t stream = 0;
  std::optional<int> size;  // These three are for calls that make a communicator.
  std::optional<int> rank;
  std::optional<int> color;
};

// The oldest kernel of a stream that has not ended, from CUPTI.
struct Kernel {
  std::string name;
  uint64_t stream = 0;
  int behind = 0;  // How many more were launched after it.
  Nanos age_ns = 0;
};

// One process's use of a GPU.
struct Device {
  int pid = 0;
  std::string gpu;
  std::string nccl_version;
  std::string layout;         // Where the offsets in a communicator came from: "dwarf" or "accessors".
  std::vector<Queued> queue;  // Oldest first, across its groups.
  std::vector<Communicator> communicators;
  std::vector<NcclCall> calls;  // The latest, oldest first.
  std::vector<Kernel> kernels;  // The oldest first.
};

// What the host says of its hardware.
struct HostEvent {
  std::string kind;  // "xid", "oom" or "port_down".
  std::string text;
  std::string host;
};

// Something that could not be seen.
struct Gap {
  std::string code;
  std::string message;
  int pid = 0;
  bool could_hide_finding = false;
  std::string command;  // That would close it.
  std::string host;     // In a merged look, where it comes from one.

  auto operator<=>(const Gap&) const = default;
};

struct ProbeStatus {
  std::string name;
  std::string state;  // "on", "off_budget", "off" or "unavailable".
  uint64_t hits = 0;
  double hits_per_second = 0;  // When it was last on.
};

// The ids of a merged look are its own, as those of two hosts may be equal. This leads back from them.
struct Origins {
  struct Source {
    std::string host;
    Nanos elapsed_ns = 0;  // Between its two looks.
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
struct Look {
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

struct Snapshot {
  std::string host;
  int64_t unix_time = 0;
  Nanos threshold_ns = 0;        // What the capture was told to look for.
  std::vector<Look> looks;       // Oldest first. A finding has to hold in the last two.
  std::optional<JobLabels> job;  // In an incident.
};

}  // namespace torchbpf

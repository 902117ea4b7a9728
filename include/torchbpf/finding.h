// The verdict on a Snapshot. The renderers print it and decide nothing.
#pragma once

#include <array>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "torchbpf/profile.h"
#include "torchbpf/shared_string.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// Most serious first.
enum class FindingKind { kDeadlock, kAbandoned, kMismatch, kStall, kSlow };

enum class Activity { kIdle, kIo, kComputing };

enum class ProgressState { kMoving, kIdle, kStill };

inline constexpr const char* kUnknownState = "unknown";  // Of a rank that is known only from its dump.

// Its parts follow one another in one paragraph.
using AdviceLine = std::vector<Advice>;

struct FrameLocals {
  struct Variable {
    std::string name;
    std::string value;
  };
  Frame frame;
  std::vector<Variable> variables;
};

using SharedFrame = std::shared_ptr<const Frame>;  // Null for none.

inline SharedFrame Share(std::optional<Frame> frame) {
  return frame ? std::make_shared<const Frame>(*std::move(frame)) : nullptr;
}

// A thread or an asyncio task, as a report names it. Ids that cannot be known are 0.
struct Entry {
  int pid = 0;  // These two are the inspection's own, which no other entry has.
  int tid = 0;
  int host_pid = 0;  // These two are for showing.
  int host_tid = 0;
  int local_pid = 0;  // In its own PID namespace.
  std::optional<int> rank;
  bool gone = false;
  SharedString host;
  SharedString gpu;
  SharedString name;
  std::string label;  // Such as `thread 4131 "loader"`.
  SharedFrame location;
  Stack stack;
  SharedString state;            // Such as "sleeping"; for one that is gone, how it went.
  SharedString task;             // What it is in the middle of, if anything.
  OpenEnum<WaitKind> wait_kind;  // The fields from here on are empty unless it waits.
  SharedString waits_for;
  SharedString released_by;
  SharedString basis;
  SharedList<Party> needs;
  bool needs_all = true;  // If not, any one of them will do.
  bool must_end = false;
  Nanos waited_ns = 0;
  bool coroutine = false;       // Its `host_tid` is then that of its event loop's thread.
  SharedString title;           // Of its process.
  SharedFrame inside;           // The library's frame that tells what the call at `location` is doing.
  Nanos quiet_ns = 0;           // For how long it has shown no sign of progress, at least.
  std::optional<double> share;  // In a finding of slowness: of its rank's time that goes to what `state` says.
  bool start_here = true;       // False for a culprit of a tie whose other side is known to have left the common path.
  SharedList<FrameLocals> locals;  // With --locals. Innermost first.
  SharedString library;            // For a thread that runs none of the user's code: whose it is, if that is known.
  bool idle = false;               // It waits for work.
};

// The last operations of ranks that agree on them.
struct RankHistory {
  std::vector<int> ranks;
  std::vector<Operation> operations;
};

// A connection of a rank on which nothing gets through.
struct BrokenLink {
  std::string host;
  std::string peer_host;  // Its address, if there is no snapshot of it.
  std::string local;      // These two are empty unless it is one of TCP's.
  std::string remote;
  std::optional<int> rank;
  std::optional<int> peer_rank;
};

// A GPU that holds up a collective.
struct SuspectGpu {
  std::optional<int> rank;
  std::string host;
  std::string gpu;
  std::string bus_id;
};

// What some processes take their job to be.
struct BeliefRow {
  std::string label;
  int pid = 0;  // As its host has it.
  std::string host;
  Belief belief;
  std::string address;  // Of the store.
};

// The ranks on which a value is the same. There are none for a thread that is compared with no other.
struct ValueOnRanks {
  std::string text;
  std::vector<int> ranks;
};

// Something that was read, and that explains a finding.
struct Reason {
  std::string text;  // It has no full stop.
  std::string kind;  // docs/report.schema.json lists them.
  std::optional<Frame> location;
  std::string name;  // Of a value, such as "len(loader)".
  std::vector<ValueOnRanks> values;
};

struct Finding {
  FindingKind kind = FindingKind::kStall;
  bool proven = false;
  std::string summary;
  std::vector<Entry> culprits;
  std::vector<Entry> waiters;        // Furthest from the culprits first.
  std::optional<Activity> activity;  // Stalls only.
  // Of a hang, "network" or "device" where the program's calls agree, and there are no culprits. Of slowness, a
  // TimeUseRow::cause.
  std::string cause;
  std::vector<int> unfinished_ranks;  // For "device": those on which an operation that all have issued does not end.
  std::vector<std::string> not_compared;  // For "device": what else could keep it from ending, such as "sizes".
  std::vector<HostEvent> host_events;
  std::vector<BrokenLink> broken_links;
  std::vector<SuspectGpu> suspect_gpus;    // One of these is stuck. Several are always on one host.
  std::vector<std::string> suspect_hosts;  // Theirs, or those at an end of every broken link.
  std::vector<Reason> why;                 // The most telling first.
  std::optional<Nanos> timeout_in_ns;      // Until a group's timeout ends the job.
  std::vector<RankHistory> histories;      // Mismatches only.
  std::string group;  // The one in which most of it plays out, if any, with its ranks' last collectives.
  std::vector<RankHistory> progress;
  std::vector<AdviceLine> advice;
  // The culprit has itself begun to wait for someone, so a longer inspection may move the blame along.
  bool provisional = false;
  std::vector<Entry> related;        // Threads that those above need, but that are neither to blame nor held up.
  std::vector<BeliefRow> beliefs;    // Where ranks disagree on how to meet.
  std::optional<double> lost_share;  // Slowness only: of the job's time, what it would gain without this cause.
  // It holds up no main thread, and the main work beside it goes on. So it does not explain a death.
  bool in_background = false;
};

// One of the jobs that are watched: processes that are tied by descent, by a world of ranks or by a wait.
struct JobProgress {
  std::vector<int> pids;  // The inspection's own, oldest first.
  int host_pid = 0;       // These three are of the oldest, for showing.
  std::string host;
  std::string title;
  ProgressState state = ProgressState::kStill;
  Nanos quiet_ns = 0;        // For how long nothing has been seen to move.
  bool has_finding = false;  // One holds up a thread of the job.
};

// How far one process gets. Only waits that are owed count, so those that are ignored or excused do not.
struct ProcessProgress {
  struct WaitInGroup {
    std::string group;
    Nanos waited_ns = 0;
    bool only_receives = false;  // That is no hang if the sender, which may be on another host, awaits requests.
  };
  std::optional<Nanos> quiet_ns;  // Of its main thread.
  Nanos longest_wait_ns = 0;
  Nanos rank_wait_ns = 0;  // The longest for other ranks or for a GPU.
  std::vector<WaitInGroup> group_waits;
  bool ranks_move = false;       // A collective was issued in its world between the two inspections.
  bool active = false;           // It is a rank, and computes or does I/O.
  bool awaits_requests = false;  // Its main thread has nothing to do until one comes.
};

// Whether the job gets anywhere, whether or not its waits are understood. Of several jobs, one that is still decides.
struct Progress {
  ProgressState state = ProgressState::kStill;
  Nanos quiet_ns = 0;          // For how long nothing has been seen to move.
  std::vector<Entry> threads;  // Each main thread, each that runs the user's code, and those that they need.
  std::vector<AdviceLine> advice;
};

struct Stretch {
  TimeUse use = TimeUse::kCompute;
  Phase phase = Phase::kOther;
  Nanos start_ns = 0;  // From the start of its own host's recording.
  Nanos duration_ns = 0;
  std::string place;  // Such as "data.py:17".
};

using PhaseShares = std::array<double, kPhases>;

struct RankPace {
  Entry entry;
  std::optional<double> steps_per_second;
  std::array<double, kTimeColumns> shares{};
  PhaseShares phases{};
  std::optional<double> last_to_arrive;  // A share of its waits.
  std::vector<Stretch> stretches;

  double ShareOf(TimeColumn column) const { return shares.at(static_cast<size_t>(column)); }
};

// What a line costs within one phase.
struct LinePart {
  Phase phase = Phase::kOther;
  double share = 0;
  std::string state;            // What it mostly does then, such as "sleeping".
  std::optional<Frame> inside;  // The library's frame that tells most of that.
};

struct CostlyLine {
  Frame location;
  double share = 0;
  std::vector<LinePart> parts;  // The largest first. There is at least one.
  std::string thread;           // The one that mostly runs it, unless that trains.
  std::vector<int> ranks;       // Those that spend much on it, unless that is all of them.
};

// In seconds of a step. Where steps are not counted, as shares of the time.
struct Growth {
  double before = 0;
  double now = 0;
};

// What has grown since an earlier recording, the most first.
struct Comparison {
  std::optional<Growth> step;
  std::vector<std::pair<Phase, Growth>> phases;
  std::vector<std::pair<CostlyLine, Growth>> lines;
};

// Where the time of a moving job goes.
struct Pace {
  Nanos duration_ns = 0;
  std::vector<RankPace> ranks;
  std::optional<double> steps_per_second;  // These three are means over the ranks.
  PhaseShares phases{};
  std::vector<CostlyLine> lines;        // The largest first.
  std::vector<CostlyLine> other_lines;  // Where the job's other threads compute. Their shares are of one CPU.
  Profile profile;
  std::optional<Comparison> comparison;
};

struct Report {
  Nanos threshold_ns = 0;
  int process_count = 0;
  int thread_count = 0;
  std::optional<JobLabels> job;
  std::vector<std::string> hosts;  // If snapshots were merged.
  std::vector<Finding> findings;
  Progress progress;
  std::vector<JobProgress> jobs;
  std::map<int, ProcessProgress> processes;  // By the inspection's own pids.
  std::vector<Entry> blocked;                // Past the threshold, but part of no finding.
  std::vector<Entry> idle;                   // Waiting for work, and part of no finding.
  int folded_threads = 0;                    // More of those, as Inspection::folded_threads.
  std::vector<Entry> active;                 // All other threads.
  std::vector<Gap> gaps;
  std::vector<Device> devices;
  std::vector<ProbeStatus> probes;
  std::vector<Exit> exits;
  int64_t unix_time = 0;     // Of the last inspection, where there are exits.
  bool job_ended = false;    // Any findings stood until then: it died hung.
  std::optional<Pace> pace;  // From `slow`.
  std::string captured_by;   // As the snapshot has it.
  // What is left of a large job's inspections. Freeing it takes a tenth of the time, which printing need not wait for.
  std::shared_ptr<const void> remains;
};

}  // namespace torchbpf

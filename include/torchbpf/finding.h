// The verdict on a Snapshot. The renderers print it and decide nothing.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "torchbpf/snapshot.h"

namespace torchbpf {

// Most serious first.
enum class FindingKind { kDeadlock, kAbandoned, kMismatch, kStall };

enum class Activity { kIdle, kIo, kComputing };

// A thread as a report names it. Ids that cannot be known are 0.
struct Entry {
  int pid = 0;  // These two are the look's own, which no other entry has.
  int tid = 0;
  int host_pid = 0;  // These two are for showing.
  int host_tid = 0;
  int local_pid = 0;  // In its own PID namespace.
  std::optional<int> rank;
  bool gone = false;
  std::string host;
  std::string gpu;
  std::string name;
  std::string label;  // Such as `thread 4131 "loader"`.
  std::optional<Frame> location;
  Stack stack;
  std::string state;      // Such as "sleeping"; for one that is gone, how it went.
  std::string task;       // What it is in the middle of, if anything.
  std::string wait_kind;  // The fields from here on are empty unless it waits.
  std::string waits_for;
  std::string released_by;
  std::string basis;
  SharedList<Party> needs;
  bool must_end = false;
  Nanos waited_ns = 0;
};

// The last operations of ranks that agree on them.
struct RankHistory {
  std::vector<int> ranks;
  std::vector<Operation> operations;
};

// A connection of a rank on which nothing is acknowledged.
struct BrokenLink {
  std::string host;
  std::string peer_host;  // Its address, if there is no snapshot of it.
  std::string local;
  std::string remote;
  std::optional<int> rank;
  std::optional<int> peer_rank;
};

struct Finding {
  FindingKind kind = FindingKind::kStall;
  bool proven = false;
  std::string summary;
  std::vector<Entry> culprits;
  std::vector<Entry> waiters;        // Furthest from the culprits first.
  std::optional<Activity> activity;  // Stalls only.
  std::string cause;  // "network" or "device" where the program's calls agree, and there are no culprits.
  std::vector<int> unfinished_ranks;  // For "device": those on which an operation that all have issued does not end.
  std::vector<HostEvent> host_events;
  std::vector<BrokenLink> broken_links;
  std::vector<std::string> suspect_hosts;  // Those at an end of every broken link.
  std::optional<Nanos> timeout_in_ns;      // Until a group's timeout ends the job.
  std::vector<RankHistory> histories;      // Mismatches only.
  std::string group;  // The one in which most of it plays out, if any, with its ranks' last collectives.
  std::vector<RankHistory> progress;
  std::vector<std::string> advice;
  // The culprit has itself begun to wait for someone, so a longer look may move the blame along.
  bool provisional = false;
};

struct Report {
  Nanos threshold_ns = 0;
  int process_count = 0;
  int thread_count = 0;
  std::optional<JobLabels> job;
  std::vector<std::string> hosts;  // If snapshots were merged.
  std::vector<Finding> findings;
  std::vector<Entry> blocked;  // Past the threshold, but part of no finding.
  std::vector<Entry> idle;     // Waiting for work, and part of no finding.
  std::vector<Entry> active;   // All other threads.
  std::vector<Gap> gaps;
  std::vector<Device> devices;
  std::vector<ProbeStatus> probes;
};

}  // namespace torchbpf

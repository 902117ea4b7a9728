// torchbpf as a library. It prints nothing, handles no signal that asks for a stop, and never exits. A call that
// attaches has detached again by the time that it returns. An error's message is fit to be shown to the user.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "base/identity.h"
#include "rules/user_code.h"
#include "torchbpf/finding.h"
#include "torchbpf/profile.h"

namespace torchbpf::engine {

inline constexpr Nanos kDefaultThreshold = 10 * kSecond;
inline constexpr double kDefaultBudget = 0.005;
// In a folder of snapshots, such a file stands for a host that gave none, and holds the reason.
inline constexpr absl::string_view kMissingSuffix = ".missing";

std::string DefaultSocket();

struct JobOptions {
  std::vector<int> pids;  // With their descendants.
  Nanos threshold = kDefaultThreshold;
  double budget = kDefaultBudget;        // The share of the job's CPU time that probes may take.
  std::string socket = DefaultSocket();  // The daemon's.
  bool ask_daemon = true;                // First, where BPF is not allowed and one snapshot will do.
  bool for_merging = false;              // The snapshot is to be merged with those of other hosts.
  UserCode user_code;
};

// How a call that takes time stays in touch. Each is called on the caller's thread.
struct Hooks {
  std::function<void()> before_attach = [] {};
  // Asked a few times a second while attached. Once it is true it has to stay so, and the call returns what it has.
  std::function<bool()> should_stop = [] { return false; };
  std::function<void(absl::string_view line)> on_note = [](absl::string_view /*line*/) {};
  std::function<void(Nanos elapsed, Nanos duration)> while_recording = [](Nanos /*elapsed*/, Nanos /*duration*/) {};
  std::function<void(Nanos most_left)> while_confirming = [](Nanos /*most_left*/) {};
};

// Returns once a finding is confirmed or nothing could become one, and at the latest a second past the threshold.
// It plants no uprobes. If the job ends first, the last inspection has no threads.
absl::StatusOr<Snapshot> Observe(const JobOptions& job, const Hooks& hooks = {});
// Whether the job exists, but this process may not load BPF programs. It can still be read from /proc, with gaps.
bool LacksPrivileges(const JobOptions& job);
// With no pids, it gives all the jobs of this user.
absl::StatusOr<Snapshot> ObserveThroughDaemon(const JobOptions& job, const Hooks& hooks = {});

// Records what each training thread does for `duration`, and then looks for a hang as Observe does.
absl::StatusOr<Snapshot> RecordTimelines(const JobOptions& job, Nanos duration, const Hooks& hooks = {});
// For a flame graph. With `wall`, running time counts too.
absl::StatusOr<Profile> RecordProfile(const JobOptions& job, Nanos duration, bool wall, const Hooks& hooks = {});

struct LoadOptions {
  Nanos threshold = 0;  // 0 stands for the lowest that the snapshots were taken with.
  // Unless that is known, snapshots of other jobs or times than the newest are left out.
  bool taken_together = false;
  // Without it, the idle threads of libraries are only counted where there are many hosts.
  bool all_threads = true;
};

// Merges all the files and folders that can be read, of snapshots and of the Flight Recorder's dumps, and names the
// rest as gaps. Fails if nothing can.
absl::StatusOr<Snapshot> LoadSnapshots(const std::vector<std::string>& paths, const LoadOptions& options = {});

struct SnapshotFiles {
  std::vector<Snapshot> snapshots;
  std::vector<std::string> missing;  // The hosts that gave none, and the files that should be snapshots and are not.
};

// Reads as LoadSnapshots does, and does not merge. It fails on the Flight Recorder's dumps, which no snapshot can hold.
absl::StatusOr<SnapshotFiles> LoadEachSnapshot(const std::vector<std::string>& paths, const Hooks& hooks = {});

// At the snapshot's threshold. It needs no privileges.
Report Judge(Snapshot snapshot, const UserCode& user_code = {});

// Where the time went in what RecordTimelines has saved, as a file or a folder.
absl::StatusOr<Pace> LoadPace(const std::string& path, const UserCode& user_code = {});
Comparison Compare(const Pace& before, const Pace& now);

// One line, which ReportSchema describes. Idle and running threads are listed only with `all_threads`. Without
// `finding_ids`, the findings are numbered from 1.
std::string ToJson(const Report& report, bool all_threads = false, std::span<const int> finding_ids = {});
absl::string_view ReportSchema();

// The verdict that stands after the first two inspections, or after a change in the findings, in the gaps that could
// hide one, or in whether the job stands still.
struct Change {
  const Report& report;
  const std::vector<int>& finding_ids;  // One for each finding. A hang keeps its id, and no other gets it.
  bool has_new_hang = false;            // Or one whose kind, culprits or waiters have changed.
  std::vector<Finding> cleared;
  std::vector<Finding> ended;  // They stood until their job died.
};

// What Follow does about a hang, besides reporting it. docs/acting.md has the rules.
struct Actions {
  std::string state_dir;
  std::string on_finding;        // A shell command. Its output goes to standard error.
  bool json = true;              // What that command is given.
  Nanos kill_after = 0;          // 0 for never.
  std::optional<Identity> user;  // Whose rights root takes on for the folder and the command.
};

// Makes the folder if need be. Fails with kDeadlineExceeded if its file system does not answer.
absl::Status CheckStateDir(const Actions& actions);

struct Health {
  std::string hang;     // The summary of a finding that holds up more than background threads. Empty if none stands.
  std::string metrics;  // In Prometheus's text format.
};

struct FollowHooks : Hooks {
  // The first call comes when the probes are armed. An error ends Follow, unless there is a `kill_after`.
  std::function<absl::Status(const Change&)> on_change = [](const Change& /*change*/) { return absl::OkStatus(); };
  std::function<void(const Report&)> between_inspections = [](const Report& /*report*/) {};
  // For a caller that knows better than "no thread is left", as the job's parent does.
  std::function<bool()> job_ended = [] { return false; };
  int job_ends_on = -1;  // A descriptor that can be read from then on, so that Follow need not ask often.
  // If it is set, the job's waits are recorded all along, and it gets them at the end.
  std::function<void(Profile)> on_profile;

  Actions actions;
  // After each inspection, if it is set.
  std::function<void(const Health&)> on_health;
  // What was done about a hang, or could not be.
  std::function<void(absl::string_view line)> on_action = [](absl::string_view /*line*/) {};
  // One on all hosts of the job, or the one on which it is about to be ended.
  std::function<void(const Report&)> on_verdict = [](const Report& /*report*/) {};
  // `kill_after` has run out, and the evidence is saved. Follow sends no signal itself, and returns soon afterwards.
  std::function<void(const std::string& hang, const std::vector<int>& pids)> end_job =
      [](const std::string& /*hang*/, const std::vector<int>& /*pids*/) {};
  // Whether the job is known to have exited with 0.
  std::function<bool()> job_succeeded = [] { return false; };
  // Often, while Follow waits at its end for `on_finding` to finish.
  std::function<void()> while_announcing = [] {};
};

struct Followed {
  Report report;  // The last.
  bool job_ended = false;
  int inspections = 0;
  bool end_was_asked = false;  // By `end_job`.
};

// Watches until the job ends or `should_stop`.
absl::StatusOr<Followed> Follow(const JobOptions& job, const FollowHooks& hooks);

// Those that we may see, and that have loaded PyTorch or NCCL or were started as a rank. All, if `slurm_job` is empty.
std::vector<int> PyTorchProcesses(const std::string& slurm_job = "");

struct ListedJob {
  std::vector<int> roots;  // The processes from which all its others descend, oldest first.
  std::string user;
  std::string slurm_job;
  std::string title;
  size_t processes = 0;
  std::vector<int> ranks;
  Nanos age_ns = 0;
  std::string state;  // The kind of its first finding, or its state of progress, or "unknown".
};

// The jobs that those processes make up, in place of `options.pids`. It takes a few seconds, to see whether they move.
absl::StatusOr<std::vector<ListedJob>> ListJobs(JobOptions options, const Hooks& hooks = {});

}  // namespace torchbpf::engine

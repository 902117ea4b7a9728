// The ways in which something could not be seen. A new gap is one value with its comment, and one row.
//
// tools/doc_tables.py makes the table in docs/formats.md from both. Where it depends on the case whether a gap could
// hide a finding, the comment ends with a sentence that begins "It could hide a finding".
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class GapCode {
  // torchbpf is not allowed to read a process's memory or mappings.
  kProcessUnreadable,
  // A stack cannot be read: it is of a 32-bit program, or a library on it cannot be opened.
  kStackUnreadable,
  // A Python interpreter is of an unknown version. The message says whether its frames are seen.
  kUnknownPython,
  // A process's Python frames cannot be read, or a thread has over 16,384 of them.
  kPythonUnreadable,
  // A process uses musl instead of glibc.
  kUnknownLibc,
  // The job's descriptors could not be listed.
  kFilesUnreadable,
  // There are more than 16,384 processes.
  kTooManyProcesses,
  // A rank is on another host, or cannot be seen for another reason.
  kRankUnseen,
  // A thread waits in a group whose ranks cannot be identified, or in a call of MPI that torchbpf does not know.
  kGroupUnknown,
  // `--once` or `dump` was stopped early.
  kInterrupted,
  // A host gave no snapshot.
  kSnapshotMissing,
  // A snapshot cannot be read.
  kSnapshotDamaged,
  // Ranks moved on between the snapshots of two hosts. It could hide a finding if a rank has waited past the threshold.
  kSnapshotsApart,
  // A file in a folder is no snapshot, or is of another job or run. It could hide a finding if a wrong clock may have
  // made it look too old.
  kFileSkipped,
  // A mount does not answer. It could hide a finding unless the read was of a source or debug file.
  kReadTimedOut,
  // Without hardware breakpoints, one long wait for a GPU looks like many short ones. It could hide a finding if the
  // process has no collectives.
  kGpuProgressUnknown,
  // A probe cannot be attached. It could hide a finding if system calls can never be traced.
  kProbeUnavailable,
  // A probe is off, as it exceeds `--overhead-budget`. It could hide a finding if system calls can never be traced.
  kProbeOverBudget,
  // libtorch is stripped, so `ReadyQueue::pop` cannot be probed.
  kProbeSymbolMissing,
  // Gloo's groups cannot be read, so collectives are inferred from stacks.
  kUnknownGlooLayout,
  // NCCL's communicators cannot be read.
  kUnknownNcclLayout,
  // The collectives of NCCL's communicators cannot be counted.
  kNcclCountsUnknown,
  // Some collectives are replayed from a CUDA graph, and so pass no counter or probe.
  kCudaGraphReplay,
  // One process drives several ranks of a communicator.
  kRanksShareProcess,
  // The CUPTI library is loaded, but not recording.
  kKernelsUnknown,
  // Exits, collectives or waits came too fast to be recorded. It could hide a finding in `slow`.
  kEventsLost,
  // A process has over 1,024 asyncio tasks.
  kTasksSkipped,
  // No snapshot shows the thread that runs an awaited Ray task or RPC.
  kRemoteCallUnseen,
  // MPI's ranks are compared by their stacks, or a ZeroMQ socket cannot be read.
  kPeerUnknown,
  // `slow` saw only one or two steps, or a job that does not move.
  kTooFewSteps,
  // `slow` cannot split a wait for a GPU into its kernels and its collectives.
  kGpuTimeUnsplit,
  // `slow` saw the job compile or save a checkpoint, but too seldom to tell what that costs in the long run.
  kSeenTooSeldom,
  // torchbpf ran without BPF. It could hide a finding if it names a thread.
  kWithoutBpf,
  // A process uses an accelerator that is neither NVIDIA's nor AMD's.
  kUnknownAccelerator,
  // The report rests on the Flight Recorder's dumps alone.
  kDumpsOnly,
  // A job has more processes, threads or descriptors than one inspection reads, or takes too long to read.
  kInspectionCutShort,
  // A rule names a variable or an attribute that its library does not have.
  kRuleDoesNotFit,
  // Nothing moves, and a main thread is held up by a wait that may be a hang or the work of a library's own threads.
  kWaitNotFollowed,
};

struct GapCodeRow {
  GapCode value{};
  const char* name = "";
  bool could_hide_finding = false;  // Unless the gap itself says otherwise.
};

inline constexpr auto kGapCodes = std::to_array<GapCodeRow>({
    {GapCode::kProcessUnreadable, "process_unreadable", true},
    {GapCode::kStackUnreadable, "stack_unreadable", true},
    {GapCode::kUnknownPython, "unknown_python", true},
    {GapCode::kPythonUnreadable, "python_unreadable", true},
    {GapCode::kUnknownLibc, "unknown_libc", true},
    {GapCode::kFilesUnreadable, "files_unreadable", true},
    {GapCode::kTooManyProcesses, "too_many_processes", true},
    {GapCode::kRankUnseen, "rank_unseen", true},
    {GapCode::kGroupUnknown, "group_unknown", true},
    {GapCode::kInterrupted, "interrupted", true},
    {GapCode::kSnapshotMissing, "snapshot_missing", true},
    {GapCode::kSnapshotDamaged, "snapshot_damaged", true},
    {GapCode::kSnapshotsApart, "snapshots_apart"},
    {GapCode::kFileSkipped, "file_skipped"},
    {GapCode::kReadTimedOut, "read_timed_out"},
    {GapCode::kGpuProgressUnknown, "gpu_progress_unknown"},
    {GapCode::kProbeUnavailable, "probe_unavailable"},
    {GapCode::kProbeOverBudget, "probe_over_budget"},
    {GapCode::kProbeSymbolMissing, "probe_symbol_missing"},
    {GapCode::kUnknownGlooLayout, "unknown_gloo_layout"},
    {GapCode::kUnknownNcclLayout, "unknown_nccl_layout"},
    {GapCode::kNcclCountsUnknown, "nccl_counts_unknown"},
    {GapCode::kCudaGraphReplay, "cuda_graph_replay"},
    {GapCode::kRanksShareProcess, "ranks_share_process"},
    {GapCode::kKernelsUnknown, "kernels_unknown"},
    {GapCode::kEventsLost, "events_lost"},
    {GapCode::kTasksSkipped, "tasks_skipped", true},
    {GapCode::kRemoteCallUnseen, "remote_call_unseen", true},
    {GapCode::kPeerUnknown, "peer_unknown", false},
    {GapCode::kTooFewSteps, "too_few_steps", true},
    {GapCode::kGpuTimeUnsplit, "gpu_time_unsplit"},
    {GapCode::kSeenTooSeldom, "seen_too_seldom"},
    {GapCode::kWithoutBpf, "without_bpf"},
    {GapCode::kUnknownAccelerator, "unknown_accelerator", true},
    {GapCode::kDumpsOnly, "dumps_only", true},
    {GapCode::kInspectionCutShort, "inspection_cut_short", true},
    {GapCode::kRuleDoesNotFit, "rule_does_not_fit", true},
    {GapCode::kWaitNotFollowed, "wait_not_followed", true},
});
static_assert(IsInEnumOrder(kGapCodes));
constexpr const auto& TableOf(GapCode /*unused*/) { return kGapCodes; }

}  // namespace torchbpf

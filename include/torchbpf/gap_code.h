// The ways in which something could not be seen. docs/formats.md explains each.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class GapCode {
  kProcessUnreadable,
  kStackUnreadable,
  kUnknownPython,
  kPythonUnreadable,
  kUnknownLibc,
  kFilesUnreadable,
  kTooManyProcesses,
  kRankUnseen,
  kGroupUnknown,
  kInterrupted,
  kSnapshotMissing,
  kSnapshotDamaged,
  kSnapshotsApart,
  kFileSkipped,
  kReadTimedOut,
  kGpuProgressUnknown,
  kProbeUnavailable,
  kProbeOverBudget,
  kProbeSymbolMissing,
  kUnknownGlooLayout,
  kUnknownNcclLayout,
  kNcclCountsUnknown,
  kCudaGraphReplay,
  kRanksShareProcess,
  kKernelsUnknown,
  kEventsLost,
  kTasksSkipped,
  kRemoteCallUnseen,
  kPeerUnknown,
  kTooFewSteps,
  kGpuTimeUnsplit,
  kWithoutBpf,
  kUnknownAccelerator,
  kDumpsOnly,
  kInspectionCutShort,
  kRuleDoesNotFit,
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

// What a thread's time can go to, as `slow` tells it apart.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class TimeUse {
  kCompute,
  kGc,
  kInput,
  kIo,
  kSleep,
  kGil,
  kLock,
  kOtherWait,
  kNoCpu,
  kSharedCpu,
  kDevice,
  kGpuLaunch,
  kGpu,
  kCollective,
  kTransfer,
  kThreadPool,
  kOversubscribed,
  kCompile,
  kCheckpoint,
  kSynchronisation,
  kOneOff,
  kIdle,
};

// When time of one kind counts as lost.
enum class Loss {
  kExcess,  // It is the job's work, or may be. Only what a rank spends beyond the others is lost.
  kAll,     // The job would be better off with none.
  kWaited,  // It is spent waiting for other ranks, so it is their loss that shows.
  kApart,   // It is no loss, or one that is not found by comparing ranks.
};

// How a rank's `shares` group them.
enum class TimeColumn { kWorking, kGpu, kCollectives, kInput, kGc, kOtherWaits, kNoCpu };
inline constexpr size_t kTimeColumns = static_cast<size_t>(TimeColumn::kNoCpu) + 1;

struct TimeUseRow {
  TimeUse value{};
  const char* name = "";
  Loss loss = Loss::kExcess;
  TimeColumn column = TimeColumn::kOtherWaits;
  const char* cause = "io";       // Of a finding.
  const char* doing = "waiting";  // Completes "spends its time ...".
};

inline constexpr auto kTimeUses = std::to_array<TimeUseRow>({
    {TimeUse::kCompute, "compute", Loss::kExcess, TimeColumn::kWorking, "compute", "computing"},
    {TimeUse::kGc, "gc", Loss::kAll, TimeColumn::kGc, "gc", "collecting garbage"},
    {TimeUse::kInput, "input", Loss::kAll, TimeColumn::kInput, "input", "waiting for input"},
    {TimeUse::kIo, "io", Loss::kAll, TimeColumn::kOtherWaits, "io", "waiting for I/O"},
    {TimeUse::kSleep, "sleep", Loss::kExcess, TimeColumn::kOtherWaits, "io", "sleeping"},
    {TimeUse::kGil, "gil", Loss::kAll, TimeColumn::kOtherWaits, "lock", "waiting for the GIL"},
    {TimeUse::kLock, "lock", Loss::kAll, TimeColumn::kOtherWaits, "lock", "waiting for a lock"},
    {TimeUse::kOtherWait, "other_wait", Loss::kExcess, TimeColumn::kOtherWaits, "io", "waiting"},
    {TimeUse::kNoCpu, "no_cpu", Loss::kAll, TimeColumn::kNoCpu, "cpu", "waiting for a CPU"},
    // The job's own threads have it.
    {TimeUse::kSharedCpu, "shared_cpu", Loss::kExcess, TimeColumn::kNoCpu, "cpu", "waiting for a CPU"},
    // A wait for the GPU with no collective in its queue.
    {TimeUse::kDevice, "device", Loss::kExcess, TimeColumn::kGpu, "device", "waiting for the GPU"},
    {TimeUse::kGpuLaunch, "gpu_launch", Loss::kWaited, TimeColumn::kGpu, "device", "waiting for the GPU's queue"},
    {TimeUse::kGpu, "gpu", Loss::kWaited, TimeColumn::kGpu, "device", "waiting for the GPU and its collectives"},
    {TimeUse::kCollective, "collective", Loss::kWaited, TimeColumn::kCollectives, "network", "in a collective"},
    {TimeUse::kTransfer, "transfer", Loss::kWaited, TimeColumn::kCollectives, "network", "in a send or a receive"},
    // It spins or sleeps in OpenMP or the like. The analysis makes it `compute` or `oversubscribed`.
    {TimeUse::kThreadPool, "thread_pool", Loss::kExcess, TimeColumn::kWorking, "compute", "computing"},
    {TimeUse::kOversubscribed, "oversubscribed", Loss::kApart, TimeColumn::kNoCpu, "cpu", "competing for CPUs"},
    {TimeUse::kCompile, "compile", Loss::kAll, TimeColumn::kWorking, "compile", "recompiling"},
    {TimeUse::kCheckpoint, "checkpoint", Loss::kAll, TimeColumn::kOtherWaits, "checkpoint", "saving checkpoints"},
    {TimeUse::kSynchronisation, "synchronisation", Loss::kApart, TimeColumn::kGpu, "device",
     "synchronising with the GPU"},
    // Compiling or saving that was not seen to recur.
    {TimeUse::kOneOff, "one_off", Loss::kApart, TimeColumn::kWorking, "compute", "working"},
    {TimeUse::kIdle, "idle", Loss::kApart, TimeColumn::kOtherWaits, "io", "waiting for work"},
});
static_assert(IsInEnumOrder(kTimeUses));
constexpr const auto& TableOf(TimeUse /*unused*/) { return kTimeUses; }

constexpr bool IsOwnWork(TimeUse use) { return use == TimeUse::kCompute || use == TimeUse::kGc; }

// Whether only the analysis gives it, in place of what was recorded.
constexpr bool IsJudgement(TimeUse use) { return use >= TimeUse::kOversubscribed; }

// The part of a step that a moment belongs to, whether the thread runs or waits then.
enum class Phase { kInput, kForward, kBackward, kOptimizer, kCollectives, kGpu, kCompile, kCheckpoint, kOther };
inline constexpr size_t kPhases = static_cast<size_t>(Phase::kOther) + 1;

}  // namespace torchbpf

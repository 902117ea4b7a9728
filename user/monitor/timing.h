// Every duration and ratio by which the monitor decides when to inspect, trace or give a verdict.
// A "cost" is the CPU time that an inspection usually takes, so N costs between inspections is a share of 1/N of a
// core.
#pragma once

#include "torchbpf/snapshot.h"

namespace torchbpf::timing {

// All modes.

// The least time between two inspections: enough for a thread that is not stuck to be seen elsewhere, and for probes
// that were just armed to see something.
inline constexpr Nanos kQuickInspection = 100 * kMillisecond;
// A checkpoint has its pauses, so a culprit that has worked counts as idle only after this long without work.
inline constexpr Nanos kActivityLasts = 30 * kSecond;
// A culprit that runs is watched for this many quarters of the threshold before it is said to get nowhere, up to a
// limit that keeps `watch --once` quick.
inline constexpr int kQuartersForAResult = 3;
inline constexpr Nanos kLongestForAResult = 3 * kSecond;

// All modes: a hang whose processes die.

// A process leaves the inspections as it starts to exit, but its status is recorded only once its memory has been
// freed.
inline constexpr Nanos kExitStatusComesWithin = 2 * kSecond;
// When a culprit is killed, those that waited for it take a moment to fail in turn.
inline constexpr Nanos kWaitersDieWithin = 5 * kSecond;
// torchrun and Slurm give the rest of a job 30 s between SIGTERM and SIGKILL.
inline constexpr Nanos kJobDiesWithin = 35 * kSecond;
// A job whose waiters have given up may take this long to save a checkpoint and fail.
inline constexpr Nanos kDeathFollowsHangWithin = 300 * kSecond;
// The daemon's regular inspections are too rare to time a death.
inline constexpr Nanos kIntervalWhileDying = kSecond;

// `watch --once` and `dump`.

// The interval is the time spent so far over this, so that waiting for the next inspection adds at most a quarter to
// it.
inline constexpr int kOnceElapsedPerInterval = 4;
// Someone is waiting at the prompt.
inline constexpr Nanos kOnceLongestInterval = 500 * kMillisecond;
// A wait that has no age at the first inspection has to pass the threshold, and then be seen twice.
inline constexpr Nanos kOncePastThreshold = kSecond;
// After this long, system calls are traced only for a thread that is in doubt.
inline constexpr Nanos kOnceTracesEverything = 2 * kSecond;
// A job that runs but has shown no progress is watched for this long before it is called still.
inline constexpr Nanos kOnceForASign = 1500 * kMillisecond;
// How many inspections a culprit that sleeps is given to show that it polls for a lock file, which is the better
// answer.
inline constexpr int kOnceInspectionsForASleeper = 6;

// `watch` and `run`.

// A deadlock is reported about this soon, unless inspections cost too much for that.
inline constexpr Nanos kWatchUsualInterval = kSecond;
// Inspecting takes at most 0.5% of a core...
inline constexpr int kWatchCostsBetweenInspections = 200;
// ...unless a stall would then be reported more than a quarter of the threshold late, or any hang this late.
inline constexpr int kWatchInspectionsPerThreshold = 4;
inline constexpr Nanos kWatchLongestInterval = 5 * kSecond;

// `watch` and `run`, on a job that trains.

// Steps that have stopped are noticed within two of these, which is how late a wait that spins begins to be timed.
inline constexpr Nanos kStepCountInterval = 750 * kMillisecond;
// For this long a job that steps keeps all its probes, so that they learn which threads usually wake each other.
inline constexpr Nanos kSteadyAfter = 5 * kSecond;
// From then on, inspections without a reason only keep the metrics fresh, and /healthz, which expires after 30 s.
inline constexpr Nanos kSteadyLongestInterval = 25 * kSecond;

// A job is said to stand still only this long past the threshold, by when any stall in it has been confirmed.
inline constexpr Nanos kStillPastThreshold = 2 * kSecond;

// `slow` and `flamegraph`, while they record.

// Whatever an inspection takes from the job also changes the pace that is being measured.
inline constexpr Nanos kRecordingShortestInterval = kSecond;
inline constexpr int kCostsBetweenInspectionsOfFlames = 400;
// It needs them only for threads that are new.
inline constexpr int kCostsBetweenInspectionsOfSlow = 2000;
// Until the next inspection, a new thread's samples have no stack.
inline constexpr int kCostsBetweenUrgentInspections = 40;

// `daemon`, and `watch` and `run` on a job that trains steadily: when to inspect.

// A deadlock takes up to two scans and two inspections to find, so this finds it within a few seconds.
inline constexpr Nanos kScanInterval = 1500 * kMillisecond;
// A wait whose thread spins is timed from the first inspection that finds it, and so is late by one regular interval.
inline constexpr int kDaemonInspectionsPerThreshold = 6;
// A tiny threshold must not make the daemon busy, nor a huge one its metrics stale.
inline constexpr Nanos kDaemonShortestInterval = 500 * kMillisecond;
inline constexpr Nanos kDaemonLongestInterval = 20 * kSecond;
// Regular inspections take 0.03% of a core. The daemon counts no steps, so it takes at least two in each threshold.
inline constexpr int kCostsBetweenRegularInspections = 3000;
// A change of pace that has not been seen before is how a hang begins, so it may take 2% of a core. A job that is
// starting has many, hence the least interval.
inline constexpr int kCostsBetweenNewChanges = 50;
inline constexpr Nanos kLeastBetweenNewChanges = 2 * kSecond;
// A large job makes every inspection expensive, but must not keep another's hang unseen for long.
inline constexpr Nanos kMostBetweenNewChanges = 10 * kSecond;
// A healthy job repeats the same changes for ever, so they get 0.03% of a core.
inline constexpr int kCostsBetweenFamiliarChanges = 3000;
// An inspection that is due as a wait reaches the threshold comes this much later, as ages are lower bounds.
inline constexpr Nanos kPastThreshold = 20 * kMillisecond;
// Many waits or jobs that reach the threshold one after another share an inspection.
inline constexpr Nanos kLeastBetweenThresholdInspections = kSecond;
// A thread that wakes but runs for less than one part in this many may be polling rather than working.
inline constexpr int kMostlyAsleepRatio = 20;

// `watch`, `run` and `daemon`: when to trace. Tracing syscalls slows every process of the host.

// A thread has to get nowhere for the threshold over this, as most loops end sooner by themselves...
inline constexpr int kThresholdPerSuspicion = 4;
// ...but a polled wait is timed from the start of its trace, so its verdict is late by this much.
inline constexpr Nanos kLongestBeforeDoubt = 2 * kSecond;
// A trace ends only at an inspection. The inspections thin out as it lasts.
inline constexpr Nanos kShortestWhileTracing = 250 * kMillisecond;
inline constexpr Nanos kLongestWhileTracing = 4 * kSecond;
// A loop that checks a file has shown after this many rounds whether it is always the same file.
inline constexpr uint64_t kRoundsToTrace = 3;
// That many of the longest sleeps that count as a poll.
inline constexpr Nanos kLongestTraceOfSleeps = 16 * kSecond;
// A thread that wakes often is now and then caught between two sleeps.
inline constexpr int kInspectionsToLoseASuspect = 2;
// An answer is trusted for one threshold, and this many times as long whenever it is confirmed, up to the limit. That
// a busy lock changes hands is trusted for one threshold only, as its holder may die at any time.
inline constexpr int kAnswerGrowth = 4;
inline constexpr Nanos kLongestAnswer = 600 * kSecond;
// In thirds of the threshold. The rest leaves time for a regular inspection and a trace.
inline constexpr int kThirdsQuietBeforeAskingAgain = 2;

// `watch`, `run` and `daemon`: a group's timeout.

// A wait that has used up this many quarters of it is a stall whatever the threshold. The rest is the time to save it.
inline constexpr int kQuartersOfATimeout = 3;
// Below this, every ordinary collective would be one.
inline constexpr Nanos kLeastBeforeATimeout = kSecond;

// `daemon`: incidents.

// How soon an inspection follows a death. The others of the job have mostly failed in turn by then.
inline constexpr Nanos kInspectionAfterDeath = 2 * kSecond;
// An incident is saved again when its hang changes: at first after this long, and then after twice as long each time.
inline constexpr Nanos kFirstUpdateAfter = 500 * kMillisecond;
// An incident that could not be saved is kept in memory meanwhile.
inline constexpr Nanos kBetweenTriesToSave = 3 * kSecond;

// `run` and `watch`: acting on a hang.

// Inspections that are further apart than this were suspended along with the job, so the rest does not count as hung.
inline constexpr Nanos kMostCountedBetweenInspections = kWatchLongestInterval + kSecond;
// A host sees the question at one inspection, and answers two inspections later.
inline constexpr Nanos kHostsAnswerWithin = 4 * kWatchLongestInterval;
// The hosts are asked again after this part of the time for which the job has stopped, or after the limit.
inline constexpr int kStopPerPause = 4;
inline constexpr Nanos kLongestBetweenQuestions = 60 * kSecond;
// A verdict on all hosts comes this soon after a job has stopped, if it comes at all.
inline constexpr Nanos kVerdictComesWithin = kHostsAnswerWithin + 2 * kWatchLongestInterval;
// One that has not been renewed for this long has lost its judge.
inline constexpr Nanos kVerdictLasts = kLongestBetweenQuestions + kVerdictComesWithin;
// A host on which no one waits does not read whether its ranks' work gets somewhere. So a wait behind a rank that
// moves is excused for as many thresholds as one behind such work.
inline constexpr int kThresholdsBehindAnotherHost = 30;

// `daemon`: when the machine fails it, as for want of descriptors or memory.

inline constexpr Nanos kRetryAfterFailure = kSecond;
// Then a restart is the better cure.
inline constexpr Nanos kLongestFailure = 120 * kSecond;

// `daemon`: answers to users.

// An answer takes three inspections, and any user may ask.
inline constexpr Nanos kBetweenAnswers = 2 * kSecond;
// Reading incidents for them takes at most one part in this many of the time.
inline constexpr int kPausePerIncidentRead = 5;

}  // namespace torchbpf::timing

// What a rule file can say that a frame is doing. docs/rules.md explains each.
#pragma once

#include <array>
#include <cstdint>

namespace torchbpf {

enum class FrameRole {
  kStartsProcess,
  kStartsChildInterpreter,
  kThreadPlumbing,
  kProcessPlumbing,
  kWrapper,
  kComputes,
  kRetries,
  kServesOthers,
  kGetsInput,
  kAwaitsBatch,
  kLaunchesRanks,
  kRunsOnOneRank,
  kCallsCollective,
  kReducesGradients,
  kBackward,
  kTensorLibrary,
  kServesGpu,
  kReadsResponse,
  kStage,
  kCommunicates,
  kGetsFromQueue,
  kJoinsProcesses,
  kForward,
  kOptimizes,
  kCallsBack,
  kCompiles,
  kSaves,
  kAwaitsRequests,
  kThreadPool,
  kRunsEngine,
};

inline constexpr std::array kFrameRoleNames = {"starts_process",
                                               "starts_child_interpreter",
                                               "thread_plumbing",
                                               "process_plumbing",
                                               "wrapper",
                                               "computes",
                                               "retries",
                                               "serves_others",
                                               "gets_input",
                                               "awaits_batch",
                                               "launches_ranks",
                                               "runs_on_one_rank",
                                               "calls_collective",
                                               "reduces_gradients",
                                               "backward",
                                               "tensor_library",
                                               "serves_gpu",
                                               "reads_response",
                                               "stage",
                                               "communicates",
                                               "gets_from_queue",
                                               "joins_processes",
                                               "forward",
                                               "optimizes",
                                               "calls_back",
                                               "compiles",
                                               "saves",
                                               "awaits_requests",
                                               "thread_pool",
                                               "runs_engine"};

constexpr uint64_t BitOf(FrameRole role) { return uint64_t{1} << static_cast<int>(role); }

// A predicate for frames that the Classifier has marked, as in `find_if(stack, HasRole{FrameRole::kBackward})`.
struct HasRole {
  FrameRole role;

  bool operator()(const auto& frame) const { return (frame.roles & BitOf(role)) != 0; }
};

// A child process's own frames begin here. A fork has copied those further out from its parent.
inline constexpr HasRole StartsProcess{FrameRole::kStartsProcess};  // NOLINT(readability-identifier-naming)
// These frames reach everything that a thread was started with, and use none of it.
inline constexpr HasRole IsThreadPlumbing{FrameRole::kThreadPlumbing};  // NOLINT(readability-identifier-naming)

}  // namespace torchbpf

#include "runtimes/autograd/autograd.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/autograd/engine_stack.h"
#include "runtimes/futex.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kThreadMain = "_ZN5torch8autograd6Engine11thread_mainERKSt10shared_ptrINS0_9GraphTaskEE";
constexpr absl::string_view kQueuePop = "_ZN5torch8autograd10ReadyQueue3popEv";  // Local, so lost in stripping.

constexpr Probe kThreadMainProbe = {"Engine::thread_main", "on_autograd_step"};
constexpr Probe kQueuePopProbe = {"ReadyQueue::pop", "on_autograd_step"};

bool Share(const std::vector<Address>& left, const std::vector<Address>& right) {
  return std::ranges::find_first_of(left, right) != left.end();
}

// Whoever runs a node of the caller's graph task. Failing that, the task's nodes are queued behind those of another:
// all backward passes share a device's worker.
Resource BackwardPass(const ThreadView& caller, const Engine& engine) {
  Resource resource{.key = absl::StrCat("backward:", caller.tid()),
                    .kind = WaitKind::kBackward,
                    .what = "the autograd engine to finish its backward pass",
                    .evidence = Evidence::kStrong,
                    .basis = "the graph task on both stacks"};
  std::vector<Party> busy_workers;
  for (const auto& [tid, stack] : engine.threads) {
    if (tid == caller.tid() || stack.role == EngineRole::kIdleWorker) continue;
    const Party party = caller.process->threads.at(tid).AsParty();
    if (Share(engine.threads.at(caller.tid()).awaited_tasks, stack.running_tasks)) {
      resource.parties.push_back(party);
      if (!stack.node.empty()) resource.what = "the autograd worker that runs " + stack.node;
    } else if (stack.is_worker) {
      busy_workers.push_back(party);
    }
  }
  if (resource.parties.empty()) {
    resource.parties = std::move(busy_workers);
    resource.needs_all = false;
    resource.evidence = Evidence::kWeak;
    resource.basis = "the engine's workers that are busy";
  }
  return resource;
}

// A torch.futures.Future that is neither the engine's nor a collective's.
std::optional<SeenWait> TorchFutureWait(const JobView& job, const ThreadView& thread) {
  const bool in_python = !thread.script.empty() && thread.script[0].frame.function == "wait" &&
                         absl::EndsWith(thread.script[0].frame.file, "/torch/futures/__init__.py");
  if (thread.library_thread || !FutexCallOf(thread) || !absl::StartsWith(LibcCallOf(thread), "pthread_cond_")) {
    return std::nullopt;
  }
  if (!in_python && thread.FindFrame("c10::ivalue::Future::wait") == nullptr &&
      thread.FindFrame("torch::jit::PythonFutureWrapper::wait") == nullptr) {
    return std::nullopt;
  }
  SeenWait wait = FutexWait(job, thread,
                            {.key = KeyOf(*thread.process, thread.argument(0)),
                             .kind = WaitKind::kFuture,
                             .what = "a torch Future",
                             .advice = {"future_never_set"}});
  wait.must_end = true;
  return wait;
}

void NoteMissingSymbol(const Readings& readings, const ProcessView& process) {
  if (readings.engines.Of(process).threads.empty()) return;
  const Module* library = process.space->ModuleNamed(kEngineLibrary);
  if (library != nullptr && !library->Find(kQueuePop)) {
    readings.job.AddGap({GapCode::kProbeSymbolMissing,
                         absl::StrCat(library->binary->path(),
                                      " is stripped of ReadyQueue::pop, so that probe is off; "
                                      "stacks are used instead"),
                         process.pid()});
  }
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  const JobView& job = readings.job;
  const Engine& engine = readings.engines.Of(*thread.process);
  const auto stack = engine.threads.find(thread.tid());
  if (stack == engine.threads.end()) return TorchFutureWait(job, thread);
  if (stack->second.role == EngineRole::kIdleWorker) {
    return FutexWait(
        job, thread,
        {.key = absl::StrCat("engine:", thread.tid()), .kind = WaitKind::kAutogradQueue, .what = "a node to run"});
  }
  if (stack->second.role != EngineRole::kWaitingCaller) return TorchFutureWait(job, thread);
  // A long pass is no stall. Staying in one node is, and that is the task of the worker.
  return FutexWait(job, thread, BackwardPass(thread, engine));
}

std::optional<SeenTask> TaskOf(const Readings& readings, const ThreadView& thread) {
  const Engine& engine = readings.engines.Of(*thread.process);
  const auto found = engine.threads.find(thread.tid());
  if (found == engine.threads.end()) return std::nullopt;
  const EngineStack& stack = found->second;
  const uint64_t step = Fingerprint(stack.step, thread.facts.history.autograd_steps);
  if (stack.role == EngineRole::kInCallback) {
    return SeenTask{{.kind = "autograd_callback",
                     .what = "a callback at the end of backward()",
                     .advice = {"backward_in_callbacks"}},
                    step};
  }
  if (stack.role != EngineRole::kInNode) return std::nullopt;
  return SeenTask{{.kind = "autograd_node",
                   .what = stack.node.empty() ? "an autograd node" : "autograd node " + stack.node,
                   .advice = {"backward_in_node"}},
                  step};
}

std::vector<ProbeSite> ThreadMainSites(const Readings& /*readings*/, const ProcessView& process) {
  return SiteAt(kThreadMainProbe, process, process.space->ModuleNamed(kEngineLibrary), kThreadMain);
}

std::vector<ProbeSite> QueuePopSites(const Readings& /*readings*/, const ProcessView& process) {
  return SiteAt(kQueuePopProbe, process, process.space->ModuleNamed(kEngineLibrary), kQueuePop);
}

}  // namespace

Runtime AutogradRuntime() {
  return {.inspect = NoteMissingSymbol,
          .waits = {{Layer::kThreadPool, WaitOf}},
          .task = TaskOf,
          .probes = {{kThreadMainProbe, ThreadMainSites}, {kQueuePopProbe, QueuePopSites}}};
}

}  // namespace torchbpf

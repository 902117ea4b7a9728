#include "runtimes/cpython/cpython.h"

#include "runtimes/cpython/child_polls.h"
#include "runtimes/cpython/conditions.h"
#include "runtimes/cpython/crash.h"
#include "runtimes/cpython/failures.h"
#include "runtimes/cpython/locks.h"
#include "runtimes/cpython/mutexes.h"
#include "runtimes/cpython/pauses.h"
#include "runtimes/cpython/pools.h"
#include "runtimes/cpython/proxies.h"
#include "runtimes/cpython/retries.h"
#include "runtimes/cpython/semlocks.h"
#include "runtimes/futex.h"
#include "runtimes/owners.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kThreading = "/threading.py";

std::optional<SeenWait> JoinWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  if (thread.stack.empty() || !thread.stack[0].Is(kThreading, {"join", "_wait_for_tstate_lock"})) return std::nullopt;
  const Address target = python.frames().Local(thread.stack[0], "self");
  const ThreadView* view = python.ThreadOfObject(target);
  SeenWait wait = FutexWait(
      readings.job, *thread.view,
      view != nullptr
          ? EndOf(*view, "the Thread object that it joins")
          : Resource{.key = KeyOf(python.process(), target), .kind = WaitKind::kJoin, .what = "a thread to end"});
  if (wait.timed) MakePoll(*thread.view, 0, wait);
  return wait;
}

std::optional<SeenWait> ShutdownWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  if (thread.stack.empty() || !thread.stack[0].Is(kThreading, {"_shutdown"})) return std::nullopt;
  Resource resource{.key = absl::StrCat("shutdown:", python.process().pid()),
                    .kind = WaitKind::kShutdown,
                    .what = "all threads that are not daemons to end",
                    .basis = "threading's list of threads",
                    .advice = {"exit_awaits_threads"}};
  for (const auto& [ident, object] : python.ThreadObjects()) {
    const ThreadView* view = python.process().ThreadByPthread(ident);
    const bool daemon = python.objects().Unsigned(python.objects().Attribute(object, "_daemonic")) != 0U;
    if (view != nullptr && view != thread.view && !daemon) resource.parties.push_back(view->AsParty());
  }
  return FutexWait(readings.job, *thread.view, std::move(resource));
}

bool IsShuttingDown(Interpreter& python, const ThreadView& view) {
  if (view.tid() != python.process().pid()) return false;
  const PyThread* thread = python.ThreadOf(view);
  if (thread != nullptr && (thread->Find(kThreading, {"_shutdown"}) != nullptr ||
                            thread->Find("/multiprocessing/util.py", {"_exit_function"}) != nullptr)) {
    return true;
  }
  if (view.FindFrame("Py_FinalizeEx") != nullptr) return true;
  // For atexit handlers in a stripped interpreter. A forked child may have inherited the flag.
  return !python.process().forked() &&
         python.objects().Unsigned(python.ModuleGlobal("threading", "_SHUTTING_DOWN")) == 1U;
}

std::optional<SeenWait> GilWaitOf(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  return python != nullptr ? GilWait(readings, *python, view) : std::nullopt;
}

std::optional<SeenWait> PauseWaitOf(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  return thread != nullptr ? PauseWait(*python, *thread) : std::nullopt;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  if (python == nullptr) return std::nullopt;
  const PyThread* thread = python->ThreadOf(view);
  if (thread == nullptr || AwaitedBy(*python, *thread).kind == Awaited::Kind::kNothing) return std::nullopt;
  for (const auto reading :
       {ConditionWait, JoinWait, ShutdownWait, ImportWait, MutexWait, SemLockWait, ThreadLockWait}) {
    if (std::optional<SeenWait> wait = reading(readings, *python, *thread)) return wait;
  }
  return std::nullopt;
}

// These are loops or exchanges, which are made of the waits above and of the kernel's.
std::optional<SeenWait> CompoundWaitOf(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr && view.runs_on == 0 ? python->ThreadOf(view) : nullptr;
  for (const auto reading : {PoolWorkWait, ProxyWait, RetryWait, ChildPollWait}) {
    if (std::optional<SeenWait> wait = thread != nullptr ? reading(readings, *python, *thread) : std::nullopt) {
      return wait;
    }
  }
  return std::nullopt;
}

// What fits depends on what the shutdown is waiting for.
Advice ShutdownAdvice(Interpreter& python) {
  const PyThread* main = python.MainThread();
  if (main == nullptr || main->stack.empty() || main->stack[0].Is(kThreading, {"_shutdown"})) return {};
  if (main->Find("/multiprocessing/util.py", {"_exit_function"}) != nullptr &&
      main->Find("/multiprocessing/process.py", {"join"}) != nullptr) {
    return {"exit_awaits_children"};
  }
  return {"exit_handler_stuck"};
}

std::optional<SeenTask> TaskOf(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  if (python == nullptr) return std::nullopt;
  if (!IsShuttingDown(*python, view)) {
    const PyThread* thread = python->ThreadOf(view);
    return thread != nullptr ? RetryTask(*python, *thread) : std::nullopt;
  }
  const std::string error = FatalException(*python);
  return SeenTask{{.kind = "shutdown",
                   .what = absl::StrCat("interpreter shutdown", error.empty() ? "" : " after ", error),
                   .advice = ShutdownAdvice(*python),
                   .excused_by_progress = true}};
}

}  // namespace
}  // namespace torchbpf::python

namespace torchbpf {

Runtime CPythonRuntime() {
  return {.waits = {{Layer::kObstacle, python::GilWaitOf},
                    {Layer::kObstacle, python::PauseWaitOf},
                    {Layer::kFramework, python::CompoundWaitOf},
                    {Layer::kLanguage, python::WaitOf}},
          .task = python::TaskOf};
}

}  // namespace torchbpf

#include "runtimes/cpython/cpython.h"

#include "runtimes/cpython/conditions.h"
#include "runtimes/cpython/crash.h"
#include "runtimes/cpython/locks.h"
#include "runtimes/cpython/semlocks.h"
#include "runtimes/futex.h"
#include "runtimes/owners.h"

namespace torchbpf::python {
namespace {

constexpr absl::string_view kThreading = "/threading.py";

std::optional<SeenWait> JoinWait(Scene& scene, Interpreter& python, const PyThread& thread) {
  if (thread.stack.empty() || !thread.stack[0].Is(kThreading, {"join", "_wait_for_tstate_lock"})) return std::nullopt;
  const Address target = python.frames().Local(thread.stack[0], "self");
  const std::optional<uint64_t> ident = python.objects().Unsigned(python.objects().Attribute(target, "_ident"));
  const ThreadView* view = python.process().ThreadByPthread(ident.value_or(0));
  if (view == nullptr) {
    return FutexWait(scene, *thread.view,
                     {.key = KeyOf(python.process(), target), .kind = "join", .what = "a thread to end"});
  }
  return FutexWait(scene, *thread.view, EndOf(*view, "the Thread object that it joins"));
}

std::optional<SeenWait> ShutdownWait(Scene& scene, Interpreter& python, const PyThread& thread) {
  if (thread.stack.empty() || !thread.stack[0].Is(kThreading, {"_shutdown"})) return std::nullopt;
  Resource resource{.key = absl::StrCat("shutdown:", python.process().pid()),
                    .kind = "shutdown",
                    .what = "all threads that are not daemons to end",
                    .basis = "threading's list of threads"};
  for (const auto& [ident, object] : python.ThreadObjects()) {
    const ThreadView* view = python.process().ThreadByPthread(ident);
    const bool daemon = python.objects().Unsigned(python.objects().Attribute(object, "_daemonic")) != 0U;
    if (view != nullptr && view != thread.view && !daemon) resource.parties.push_back(view->AsParty());
  }
  return FutexWait(scene, *thread.view, std::move(resource));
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

class CPython : public Runtime {
 public:
  void Prepare(Scene& scene, ProcessView& process) override { process.State<Interpreter>().Update(scene, process); }

  std::optional<SeenWait> WaitOf(Scene& scene, ThreadView& view) override {
    Interpreter* python = Interpreter::Of(*view.process);
    if (python == nullptr) return std::nullopt;
    if (std::optional<SeenWait> wait = GilWait(scene, *python, view)) return wait;
    const PyThread* thread = python->ThreadOf(view);
    if (thread == nullptr || AwaitedBy(*python, *thread).kind == Awaited::Kind::kNothing) return std::nullopt;
    for (const auto reading : {ConditionWait, JoinWait, ShutdownWait, ImportWait, SemLockWait, ThreadLockWait}) {
      if (std::optional<SeenWait> wait = reading(scene, *python, *thread)) return wait;
    }
    return std::nullopt;
  }

  std::optional<SeenTask> TaskOf(Scene& /*scene*/, ThreadView& view) override {
    Interpreter* python = Interpreter::Of(*view.process);
    if (python == nullptr || !IsShuttingDown(*python, view)) return std::nullopt;
    const std::string error = FatalException(*python);
    return SeenTask{{.kind = "shutdown",
                     .what = absl::StrCat("interpreter shutdown", error.empty() ? "" : " after ", error),
                     .advice = "The script has ended, but Python waits for its threads, child processes and exit "
                               "handlers. Tell them to stop before the end, or start them with daemon=True.",
                     .excused_by_progress = true}};
  }
};

}  // namespace
}  // namespace torchbpf::python

namespace torchbpf {

std::unique_ptr<Runtime> MakeCPython() { return std::make_unique<python::CPython>(); }

}  // namespace torchbpf

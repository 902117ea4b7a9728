#include "runtimes/cpython/interpreter.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "runtimes/cpython/published.h"

namespace torchbpf::python {
namespace {

constexpr int kMaxInterpreters = 64;
constexpr size_t kMaxKnownModules = 4096;
constexpr size_t kMaxThreadStates = 100'000;
constexpr int kStackReadAttempts = 24;
constexpr int kFirstToPublish = 13;

// Py_Version came in 3.11. Before that, each release shows by the functions that it added.
std::optional<uint32_t> VersionOf(const Module& module, Memory& memory) {
  if (const std::optional<Address> version = module.Exported("Py_Version")) return memory.Read<uint32_t>(*version);
  if (module.Exported("Py_NewRef")) return 0x030a0000;
  if (module.Exported("PyCMethod_New")) return 0x03090000;
  return std::nullopt;
}

}  // namespace

const PyFrame* PyThread::Find(absl::string_view module, Names functions) const {
  const auto found = std::ranges::find_if(stack, [&](const PyFrame& frame) { return frame.Is(module, functions); });
  return found != stack.end() ? &*found : nullptr;
}

const PyFrame* PyThread::Find(HasRole role) const {
  const auto found = std::ranges::find_if(stack, role);
  return found != stack.end() ? &*found : nullptr;
}

Interpreter* Interpreters::Of(const ProcessView& process) const {
  Interpreter* interpreter = all_.Of(process);
  return interpreter != nullptr && process.readable() && interpreter->readable() ? interpreter : nullptr;
}

std::string Interpreters::VersionOf(const ProcessView& process) const {
  return all_.Of(process) != nullptr ? all_.Of(process)->version() : "";
}

Interpreters ReadPython(const JobView& job) {
  Interpreters interpreters;
  for (const auto& [pid, process] : job.processes) {
    interpreters.all_[process] = &process.State<Interpreter>();
    if (process.readable()) interpreters.all_[process]->Update(job, process);
  }
  return interpreters;
}

const PyThread* Interpreter::ThreadOf(const ThreadView& view) const {
  const auto found = threads_.find(view.tid());
  return found != threads_.end() ? &found->second : nullptr;
}

void Interpreter::RenewRoles() {
  frames_.emplace(*objects_, process_->classifier);
  for (auto& [tid, thread] : threads_) {
    for (PyFrame& frame : thread.stack) {
      frame.roles = process_->classifier->RolesOf(frame.file, frame.scope, frame.function);
    }
  }
}

Address Interpreter::CollectingFlag(const PyThread& thread) const {
  if (layout_.assumed) return 0;  // Nothing has checked it.
  return memory().Follow(thread.state, layout_.thread_interpreter) + layout_.interpreter_gc + layout_.gc_collecting;
}

void Interpreter::Locate(const ProcessView& process) {
  for (const Module* module : {process.space->Executable(), process.space->ModuleNamed("libpython")}) {
    if (module == nullptr || !module->Exported("Py_GetVersion")) continue;
    binary_ = module->binary;
    const std::optional<uint32_t> version = VersionOf(*module, memory());
    const int minor = static_cast<int>(version.value_or(0) >> 16 & 0xff);
    version_ = version ? absl::StrCat(*version >> 24, ".", minor) : "older than 3.9";
    const std::optional<Address> runtime = module->Exported("_PyRuntime");
    problem_ = absl::StrCat("Python ", version_, ", and torchbpf reads 3.9 to 3.", LatestMinor());
    if (version.value_or(0) >> 24 != 3 || !runtime) return;
    if (module->Exported("_Py_RefTotal") || module->Exported("_Py_GetGlobalRefTotal")) {
      problem_ = absl::StrCat("a debug build of Python ", version_);
      return;
    }
    std::optional<Layout> layout;
    if (minor >= kFirstToPublish) {
      layout = PublishedLayout(memory(), *runtime, minor);
    } else if (const Layout* known = LayoutFor(minor, /*free_threaded=*/false)) {
      layout = *known;
    }
    if (!layout) return;
    layout_ = *layout;
    runtime_ = *runtime;
    trusted_ = !layout_.assumed;
    return;
  }
}

bool Interpreter::ReachesTheRoot(const std::vector<PyFrame>& stack, const std::vector<PyFrame>& earlier) {
  if (stack.empty() || frames_->IsGenerator(stack.back())) return false;
  return stack.size() == kMaxFrames ||
         IsOneOf(stack.back().function, {"<module>", "_bootstrap", "_run_module_as_main"}) ||
         (!earlier.empty() && earlier.back().code == stack.back().code &&
          earlier.back().address == stack.back().address);
}

// A running thread's frames change under us, and a reading can then break off or come out empty.
void Interpreter::ReadStack(PyThread& thread, std::vector<PyFrame> earlier) {
  const bool running = thread.view->state() == ThreadState::kRunning;
  const bool in_python = !earlier.empty() || thread.view->FindFrame("_PyEval_EvalFrameDefault") != nullptr;
  std::vector<PyFrame> last;
  for (int attempt = 0; attempt < (in_python ? kStackReadAttempts : 1) && !thread.fresh; ++attempt) {
    if (attempt > 0) memory().Refresh();
    std::optional<std::vector<PyFrame>> stack = frames_->StackOf(thread.state);
    if (!stack) continue;
    thread.fresh = !running || !in_python || ReachesTheRoot(*stack, earlier.empty() ? last : earlier);
    last = *std::move(stack);
  }
  // A thread that native code has started leaves Python between two calls, and comes back with another root.
  const bool lasting_root = ReachesTheRoot(earlier, {}) && thread.view->FindFrame("Py_FinalizeEx") == nullptr;
  thread.fresh = thread.fresh || !lasting_root;
  thread.stack = std::move(thread.fresh ? last : earlier);
  if (const PyFrame* pool = thread.Find("/concurrent/futures/thread.py", {"_worker"})) {
    thread.work_item = frames_->Local(*pool, "work_item");
  }
}

std::vector<ScriptFrame> ScriptOf(const std::vector<PyFrame>& stack) {
  std::vector<ScriptFrame> script;
  script.reserve(stack.size());
  for (const PyFrame& frame : stack) {
    script.push_back(
        {{.function = frame.function, .file = frame.file, .line = frame.line, .python = true, .scope = frame.scope},
         frame.anchor,
         frame.code,
         frame.first_line});
  }
  return script;
}

void Interpreter::ReadThreads(std::map<int, PyThread>& previous) {
  absl::flat_hash_set<Address> seen;
  Address interpreter = memory().Follow(runtime_, layout_.runtime_interpreters);
  for (int i = 0; interpreter != 0 && i < kMaxInterpreters; ++i) {
    const Address gil =
        layout_.minor >= 12 ? memory().Follow(interpreter, layout_.interpreter_gil) : runtime_ + layout_.runtime_gil;
    gils_.push_back(gil);
    // The main interpreter is the last of the list.
    modules_ = memory().Follow(interpreter, layout_.interpreter_modules);
    if (layout_.minor >= 12) import_lock_ = interpreter + layout_.interpreter_modules + layout_.modules_to_import_lock;
    for (Address state = memory().Follow(interpreter, layout_.interpreter_threads);
         state != 0 && seen.size() < kMaxThreadStates && seen.insert(state).second;
         state = memory().Follow(state, layout_.thread_next)) {
      const ThreadView* view = process_->ThreadByPthread(memory().Follow(state, layout_.thread_ident));
      if (view == nullptr || memory().Follow(state, layout_.thread_interpreter) != interpreter) continue;
      // A state carries its creator's ident until its own thread starts. It has no frames until then.
      PyThread& thread = threads_[view->tid()];
      if (!thread.stack.empty()) continue;
      thread = {view, state, gil, {}};
      const auto known = previous.find(view->tid());
      if (!view->ran && known != previous.end() && known->second.state == state) {
        thread.stack = std::move(known->second.stack);
      } else {
        const bool same = known != previous.end() && known->second.state == state;
        ReadStack(thread, same ? std::move(known->second.stack) : std::vector<PyFrame>());
      }
    }
    interpreter = memory().Follow(interpreter, layout_.interpreter_next);
  }
}

void Interpreter::Update(const JobView& job, const ProcessView& process) {
  process_ = &process;
  if (runtime_ == 0 && std::exchange(located_in_, process.space_version) != process.space_version) Locate(process);
  trusted_ = trusted_ || (runtime_ != 0 && Fits(layout_, process, runtime_));
  // How a later version keeps its locks and tasks cannot be checked, so that no hang was found in it proves nothing.
  if (!problem_.empty() && (!trusted_ || layout_.assumed)) {
    job.AddGap({GapCode::kUnknownPython,
                absl::StrCat("pid ", process.pid(), " runs ", problem_,
                             trusted_ ? ": it is read by the offsets that it publishes, and some waits may be missed"
                                      : ": only its native stacks and locks are seen"),
                process.pid()});
  }
  if (!trusted_) return;

  objects_.emplace(memory(), layout_);
  frames_.emplace(*objects_, process.classifier);
  thread_objects_.reset();
  notes_ = {};
  gils_.clear();
  std::map<int, PyThread> previous = std::exchange(threads_, {});
  ReadThreads(previous);

  for (auto& [tid, view] : process.threads) {
    if (threads_.contains(tid) && threads_.at(tid).stack.size() == kMaxFrames) {
      job.AddGap({GapCode::kPythonUnreadable,
                  absl::StrCat("thread ", tid, " is over ", kMaxFrames,
                               " Python frames deep, and the outer ones are not read"),
                  process.pid()});
    }
    if (!view.ran) {
      // The evaluator is on the stack of a thread that has not moved, yet we found no frame: the layout does not fit.
      if (view.script.empty() && view.FindFrame("_PyEval_EvalFrameDefault") != nullptr && !gils_.empty() &&
          threads_.empty()) {
        job.AddGap({GapCode::kPythonUnreadable,
                    absl::StrCat("the Python frames of pid ", process.pid(), " cannot be read"), process.pid()});
      }
    } else if (const auto object = ThreadObjects().find(view.pthread());
               threads_.contains(tid) && object != ThreadObjects().end()) {
      if (const std::string& name = objects_->String(objects_->Attribute(object->second, "_name")); !name.empty()) {
        threads_.at(tid).name = name;
        // Python adds the target to a default name, and the location shows that anyway.
        const size_t space = absl::StartsWith(name, "Thread-") ? name.find(' ') : std::string::npos;
        threads_.at(tid).short_name = space != std::string::npos ? name.substr(0, space) : "";
      }
    }
  }
}

Address Interpreter::ModuleGlobal(absl::string_view module, absl::string_view name) {
  if (known_modules_.size() > kMaxKnownModules) known_modules_.clear();
  auto& [object, sought_among] = known_modules_[module];
  // The count of modules is the first field of the dictionary.
  const uint64_t count = memory().Follow(modules_, layout_.body);
  if (object == 0 && std::exchange(sought_among, count) != count) object = objects_->DictValue(modules_, module);
  return objects_->Attribute(object, name);
}

const PyThread* Interpreter::MainThread() const {
  const auto found = threads_.find(process_->pid());
  return found != threads_.end() ? &found->second : nullptr;
}

// A new thread can have the ident of one that has ended, but not its native id.
const ThreadView* Interpreter::ThreadOfObject(Address thread) {
  const Items attributes = objects_->Attributes(thread);
  const ThreadView* view =
      process_->ThreadByPthread(objects_->Unsigned(objects_->ValueOf(attributes, "_ident")).value_or(0));
  const bool same =
      view != nullptr && (view->tid() == process_->pid() ||
                          objects_->Signed(objects_->ValueOf(attributes, "_native_id")) == view->facts.local_tid);
  return same ? view : nullptr;
}

std::string Interpreter::CachedLine(const std::string& file, int line) {
  constexpr size_t kLines = 2;
  const std::vector<Address> entry = objects_->Elements(objects_->DictValue(ModuleGlobal("linecache", "cache"), file));
  const std::vector<Address> lines = entry.size() > kLines ? objects_->Elements(entry[kLines]) : std::vector<Address>();
  return line > 0 && line <= std::ssize(lines) ? objects_->String(lines[line - 1]) : "";
}

const std::map<Address, Address>& Interpreter::ThreadObjects() {
  if (!thread_objects_) {
    thread_objects_.emplace();
    for (const auto& [ident, thread] : objects_->DictItems(ModuleGlobal("threading", "_active"))) {
      (*thread_objects_)[objects_->Unsigned(ident).value_or(0)] = thread;
    }
  }
  return *thread_objects_;
}

}  // namespace torchbpf::python

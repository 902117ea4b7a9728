#include "runtimes/cpython/interpreter.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "process/user_code.h"

namespace torchbpf::python {
namespace {

constexpr int kMaxInterpreters = 64;
constexpr size_t kMaxThreadStates = 100'000;
constexpr int kStackReadAttempts = 5;

// The start of _PyRuntime from 3.13.
struct PublishedHeader {
  std::array<char, 8> cookie;
  uint64_t version;
  uint64_t free_threaded;
};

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

Interpreter* Interpreter::Of(ProcessView& process) {
  auto& interpreter = process.State<Interpreter>();
  return process.readable() && interpreter.objects_ ? &interpreter : nullptr;
}

const PyThread* Interpreter::ThreadOf(const ThreadView& view) const {
  const auto found = threads_.find(view.tid());
  return found != threads_.end() ? &found->second : nullptr;
}

// The offsets into the interpreter's state can move between patch releases, so from 3.13 we take the ones it publishes.
bool Interpreter::AdoptPublishedOffsets() {
  const std::optional<PublishedHeader> header = memory().Read<PublishedHeader>(runtime_);
  if (!header || absl::string_view(header->cookie.data(), header->cookie.size()) != "xdebugpy") return false;
  if (header->free_threaded != 0) return false;
  const auto published = [&](int field) { return static_cast<int>(memory().Follow(runtime_, field) & 0xffffff); };
  layout_.runtime_interpreters = published(layout_.published_interpreters);
  layout_.interpreter_threads = published(layout_.published_threads);
  layout_.interpreter_modules = published(layout_.published_modules);
  layout_.interpreter_gil = published(layout_.published_gil);
  return true;
}

void Interpreter::Locate(ProcessView& process) {
  for (const Module* module : {process.space->Executable(), process.space->ModuleNamed("libpython")}) {
    if (module == nullptr || !module->Exported("Py_GetVersion")) continue;
    binary_ = module->binary;
    const std::optional<uint32_t> version = VersionOf(*module, memory());
    const int minor = static_cast<int>(version.value_or(0) >> 16 & 0xff);
    process.python_version = version ? absl::StrCat(*version >> 24, ".", minor) : "older than 3.9";
    const Layout* layout = version.value_or(0) >> 24 == 3 ? LayoutFor(minor) : nullptr;
    const std::optional<Address> runtime = module->Exported("_PyRuntime");
    problem_ = absl::StrCat("Python ", process.python_version, ", and torchbpf reads 3.9 to 3.14");
    if (layout == nullptr || !runtime) return;
    layout_ = *layout;
    runtime_ = *runtime;
    problem_.clear();
    if (module->Exported("_Py_RefTotal") || module->Exported("_Py_GetGlobalRefTotal") ||
        (minor >= 13 && !AdoptPublishedOffsets())) {
      problem_ = absl::StrCat("a free-threaded or debug build of Python ", process.python_version);
      runtime_ = 0;
    }
    return;
  }
}

void Interpreter::ReadStack(PyThread& thread) {
  bool read = false;
  for (int attempt = 0; attempt < kStackReadAttempts; ++attempt) {
    std::optional<std::vector<PyFrame>> stack = frames_->StackOf(thread.state);
    const bool whole = stack.has_value();
    if (whole) thread.stack = *std::move(stack);
    read = read || whole;
    // A running thread's frames change under us. Take a second reading that ends in the same outermost frame.
    if (whole && thread.view->state() != ThreadState::kRunning) break;
    memory().Refresh();
    stack = thread.stack.empty() ? std::nullopt : frames_->StackOf(thread.state);
    if (stack && !stack->empty() && stack->back().address == thread.stack.back().address) break;
  }
  if (!read) return;  // The frames of the last look are the better guess.

  if (const PyFrame* pool = thread.Find("/concurrent/futures/thread.py", {"_worker"})) {
    thread.view->progress = frames_->Local(*pool, "work_item");
  }
  thread.view->script = ScriptOf(thread.stack);
}

std::vector<ScriptFrame> ScriptOf(const std::vector<PyFrame>& stack) {
  std::vector<ScriptFrame> script;
  for (const PyFrame& frame : stack) {
    // multiprocessing starts its processes with a -c script of its own.
    const bool bootstrap = frame.file == "<string>" && &frame == &stack.back() && stack.size() > 1 &&
                           absl::StrContains(std::prev(&frame)->file, "/multiprocessing/");
    script.push_back({{.function = frame.function,
                       .file = frame.file,
                       .line = frame.line,
                       .python = true,
                       .user = IsUserSource(frame.file) && !bootstrap},
                      frame.anchor});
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
      ThreadView* view = process_->ThreadByPthread(memory().Follow(state, layout_.thread_ident));
      if (view == nullptr || memory().Follow(state, layout_.thread_interpreter) != interpreter) continue;
      // A state carries its creator's ident until its own thread starts. It has no frames until then.
      PyThread& thread = threads_[view->tid()];
      if (!thread.stack.empty()) continue;
      thread = {view, state, gil, {}};
      const auto known = previous.find(view->tid());
      if (!view->ran && known != previous.end() && known->second.state == state) {
        thread.stack = std::move(known->second.stack);
      } else {
        ReadStack(thread);
      }
    }
    interpreter = memory().Follow(interpreter, layout_.interpreter_next);
  }
}

void Interpreter::Update(Scene& scene, ProcessView& process) {
  process_ = &process;
  if (runtime_ == 0 && std::exchange(located_in_, process.space_version) != process.space_version) Locate(process);
  if (!problem_.empty()) {
    scene.gaps.insert(
        {"unknown_python",
         absl::StrCat("pid ", process.pid(), " runs ", problem_, ": only its native stacks and locks are seen"),
         process.pid(), true});
  }
  if (runtime_ == 0) return;

  objects_.emplace(memory(), layout_);
  frames_.emplace(*objects_);
  thread_objects_.reset();
  notes_ = {};
  gils_.clear();
  std::map<int, PyThread> previous = std::exchange(threads_, {});
  ReadThreads(previous);

  for (auto& [tid, view] : process.threads) {
    if (!view.ran) {
      // The evaluator is on the stack of a thread that has not moved, yet we found no frame: the layout does not fit.
      if (view.script.empty() && view.FindFrame("_PyEval_EvalFrameDefault") != nullptr && !gils_.empty() &&
          threads_.empty()) {
        scene.gaps.insert({"python_unreadable",
                           absl::StrCat("the Python frames of pid ", process.pid(), " cannot be read"), process.pid(),
                           true});
      }
    } else if (const auto object = ThreadObjects().find(view.record.tls_base);
               threads_.contains(tid) && object != ThreadObjects().end()) {
      if (const std::string& name = objects_->String(objects_->Attribute(object->second, "_name")); !name.empty()) {
        view.name = name;
      }
    }
  }
}

Address Interpreter::ModuleGlobal(absl::string_view module, absl::string_view name) {
  Address& object = known_modules_[module];
  if (object == 0) object = objects_->DictValue(modules_, module);
  return objects_->Attribute(object, name);
}

const PyThread* Interpreter::MainThread() const {
  const auto found = threads_.find(process_->pid());
  return found != threads_.end() ? &found->second : nullptr;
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

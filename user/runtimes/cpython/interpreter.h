// The CPython runtime of one process, as of the current inspection.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtimes/cpython/frames.h"
#include "target/job_view.h"

namespace torchbpf::python {

struct PyThread {
  const ThreadView* view = nullptr;
  Address state = 0;
  Address gil = 0;
  std::vector<PyFrame> stack;  // Innermost first.
  bool fresh = false;          // The stack was read in this inspection. If not, the thread has not run, or it was torn.
  std::string name;            // That of its Thread object. Read only if it has run, as the next two are.
  std::string short_name;
  std::optional<Address> work_item;  // For a worker of a thread pool.

  // The innermost frame of one of these library functions.
  const PyFrame* Find(absl::string_view module, Names functions) const;
  const PyFrame* Find(HasRole role) const;
};

std::vector<ScriptFrame> ScriptOf(const std::vector<PyFrame>& stack);

class Interpreter {
 public:
  // Finds the runtime and reads its threads' stacks and names. What it cannot read becomes a gap.
  void Update(const JobView& job, const ProcessView& process);

  bool readable() const { return objects_.has_value(); }
  const std::string& version() const { return version_; }
  const ProcessView& process() const { return *process_; }
  Memory& memory() const { return *process_->memory; }
  const Layout& layout() const { return layout_; }
  Objects& objects() { return *objects_; }
  Frames& frames() { return *frames_; }
  const Binary* binary() const { return binary_.get(); }

  // By tid. Once the event loops have been read, their suspended tasks are among them.
  const std::map<int, PyThread>& threads() const { return threads_; }
  void AddCoroutine(PyThread task) { threads_[task.view->tid()] = std::move(task); }
  const PyThread* ThreadOf(const ThreadView& view) const;
  // For when its process's Classifier has changed.
  void RenewRoles();

  // The GILs of all its interpreters. A thread may wait for one before it has a thread state.
  const std::vector<Address>& gils() const { return gils_; }

  // The address of the int that is 1 while the garbage collector of the thread's interpreter is at work.
  Address CollectingFlag(const PyThread& thread) const;

  // Thread idents to threading.Thread objects.
  const std::map<Address, Address>& ThreadObjects();
  Address ModuleGlobal(absl::string_view module, absl::string_view name);
  const PyThread* MainThread() const;
  // The live thread that a threading.Thread stands for, or null.
  const ThreadView* ThreadOfObject(Address thread);
  // The text of a line that only the linecache module has, as that of a notebook's cell. Otherwise empty.
  std::string CachedLine(const std::string& file, int line);

  Address runtime() const { return runtime_; }

  // Where the global import lock lies, from 3.12.
  Address import_lock() const { return import_lock_; }

  // Memory for what other code works out about this inspection.
  template <typename T>
  T& Notes() {
    return notes_.Get<T>();
  }

 private:
  void Locate(const ProcessView& process);
  void ReadThreads(std::map<int, PyThread>& previous);
  void ReadStack(PyThread& thread, std::vector<PyFrame> earlier);
  bool ReachesTheRoot(const std::vector<PyFrame>& stack, const std::vector<PyFrame>& earlier);

  const ProcessView* process_ = nullptr;
  int located_in_ = -1;  // The version of the address space.
  Address runtime_ = 0;
  std::shared_ptr<Binary> binary_;
  Layout layout_;
  std::string version_;
  std::string problem_;   // Why a runtime that is there cannot be read.
  bool trusted_ = false;  // The layout is known, or has been seen to fit.
  Address modules_ = 0;
  // sys.modules is long, and they are never unloaded. One that is missing is sought again once there are more.
  absl::flat_hash_map<std::string, std::pair<Address, uint64_t>> known_modules_;
  Address import_lock_ = 0;
  std::vector<Address> gils_;
  std::map<int, PyThread> threads_;
  std::optional<Objects> objects_;
  std::optional<Frames> frames_;
  std::optional<std::map<Address, Address>> thread_objects_;
  TypeMap notes_;
};

class Interpreters {
 public:
  // Null if the process runs no Python that we can read.
  Interpreter* Of(const ProcessView& process) const;
  // Empty if it runs none at all.
  std::string VersionOf(const ProcessView& process) const;

 private:
  friend Interpreters ReadPython(const JobView& job);
  PerProcess<Interpreter*> all_;
};

Interpreters ReadPython(const JobView& job);

}  // namespace torchbpf::python

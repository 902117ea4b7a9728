// The CPython runtime of one process, as of the current look.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "runtimes/cpython/frames.h"
#include "runtimes/scene.h"

namespace torchbpf::python {

struct PyThread {
  ThreadView* view = nullptr;
  Address state = 0;
  Address gil = 0;
  std::vector<PyFrame> stack;  // Innermost first.

  // The innermost frame of one of these library functions.
  const PyFrame* Find(absl::string_view module, Names functions) const;
};

std::vector<ScriptFrame> ScriptOf(const std::vector<PyFrame>& stack);

class Interpreter {
 public:
  // Null if the process runs no Python that we can read. Valid until the next look.
  static Interpreter* Of(ProcessView& process);

  // Finds the runtime and reads its threads' stacks and names. What it cannot read becomes a gap.
  void Update(Scene& scene, ProcessView& process);

  ProcessView& process() const { return *process_; }
  Memory& memory() const { return *process_->memory; }
  const Layout& layout() const { return layout_; }
  Objects& objects() { return *objects_; }
  Frames& frames() { return *frames_; }
  const Binary* binary() const { return binary_.get(); }

  const std::map<int, PyThread>& threads() const { return threads_; }
  const PyThread* ThreadOf(const ThreadView& view) const;

  // The GILs of all its interpreters. A thread may wait for one before it has a thread state.
  const std::vector<Address>& gils() const { return gils_; }

  // Thread idents to threading.Thread objects.
  const std::map<Address, Address>& ThreadObjects();
  Address ModuleGlobal(absl::string_view module, absl::string_view name);
  const PyThread* MainThread() const;

  // Where the global import lock lies, from 3.12.
  Address import_lock() const { return import_lock_; }

  // Memory for what other code works out about this look.
  template <typename T>
  T& Notes() {
    return notes_.Get<T>();
  }

 private:
  void Locate(ProcessView& process);
  bool AdoptPublishedOffsets();
  void ReadThreads(std::map<int, PyThread>& previous);
  void ReadStack(PyThread& thread);

  ProcessView* process_ = nullptr;
  int located_in_ = -1;  // The version of the address space.
  Address runtime_ = 0;
  std::shared_ptr<Binary> binary_;
  Layout layout_;
  std::string problem_;  // Why a runtime that is there cannot be read.
  Address modules_ = 0;
  absl::flat_hash_map<std::string, Address> known_modules_;  // sys.modules is long, and they are never unloaded.
  Address import_lock_ = 0;
  std::vector<Address> gils_;
  std::map<int, PyThread> threads_;
  std::optional<Objects> objects_;
  std::optional<Frames> frames_;
  std::optional<std::map<Address, Address>> thread_objects_;
  TypeMap notes_;
};

}  // namespace torchbpf::python

// Python stacks, and what their frames hold.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "base/text.h"
#include "rules/user_code.h"
#include "runtimes/cpython/objects.h"

namespace torchbpf::python {

struct PyFrame {
  Address address = 0;
  Address code = 0;
  Address anchor = 0;  // On the C stack of the call that evaluates it. 0 in 3.9.
  int offset = 0;      // Of the current instruction, in bytes.
  int line = 0;
  int first_line = 0;
  std::string file;
  std::string function;
  std::string scope;   // As Frame::scope.
  uint64_t roles = 0;  // As Frame::roles.

  // `module` is the end of a library file's path, such as "/threading.py". The package multiprocess is a copy of
  // multiprocessing, and passes for it.
  bool In(absl::string_view module) const;
  bool Is(absl::string_view module, Names functions) const { return IsOneOf(function, functions) && In(module); }
};

inline constexpr size_t kMaxFrames = 16384;  // The outer ones are left out.

class Frames {
 public:
  // Without a classifier, frames have no roles.
  explicit Frames(Objects& objects, Classifier* classifier = nullptr)
      : objects_(objects), memory_(objects.memory()), layout_(objects.layout()), classifier_(classifier) {}

  // Innermost first. Nothing if the chain is broken, as it can be for an instant in a running thread.
  // A chain that was copied earlier is whole, but code that `exec` ran may have been freed since.
  std::optional<std::vector<PyFrame>> StackOf(Address thread_state, bool skip_freed_code = false);

  Address Local(const PyFrame& frame, absl::string_view name);

  // The frame's variables, and the globals that its code names.
  std::vector<Address> References(const PyFrame& frame);

  // Whether the frame's code, with its lambdas and comprehensions, names an attribute or a global so.
  bool Mentions(const PyFrame& frame, Names names);

  // The context managers of the `with` blocks that the frame is inside.
  std::vector<Address> Managers(const PyFrame& frame);

  // From 3.14 a `with` keeps the unbound __exit__, and then the object.
  bool IsNamedExit(Address callable);

  // Nothing unless it is a generator or a coroutine that has not finished.
  std::optional<PyFrame> FrameOfGenerator(Address generator);
  // What a suspended frame awaits.
  Address TopOfStack(const PyFrame& frame);
  bool IsGenerator(const PyFrame& frame);

  std::vector<Address> VariableNames(const PyFrame& frame);
  // The same with those in cells, which until 3.10 have lists of their own. Each is at the index of its slot.
  std::vector<Address> SlotNames(Address code);
  Address Variable(const PyFrame& frame, size_t index);
  // The first words of its value stack, as they are. Those beyond what its instruction needs are stale.
  std::vector<uint64_t> ValueStack(const PyFrame& frame, size_t count);
  // The object in such a word.
  Address Untagged(uint64_t word) const;
  // Changes only if the frame runs and assigns to a variable. It leaves out what is in cells, which others can change.
  uint64_t FingerprintOfVariables(const PyFrame& frame);
  // For a frame that is in a call.
  int ArgumentCount(const PyFrame& frame);

 private:
  std::optional<PyFrame> ReadFrame(Address address);
  Address Reference(Address slot) { return Untagged(memory_.Follow(slot)); }
  Address StartOfValueStack(const PyFrame& frame);
  Address BytecodeAround(Address code, Address instruction);
  bool CodeMentions(Address code, Names names, int depth);
  std::vector<Address> GuardedSlots(const PyFrame& frame);

  Objects& objects_;
  Memory& memory_;
  const Layout& layout_;
  Classifier* classifier_;
};

}  // namespace torchbpf::python

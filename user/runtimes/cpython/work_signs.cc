#include "runtimes/cpython/work_signs.h"

#include <algorithm>

#include "rules/rules.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxUserFrames = 8;
constexpr size_t kMaxFramesRead = 48;
constexpr size_t kMaxKnownCodes = 4096;

// For each code object, the variables to read.
struct KnownVariables {
  absl::flat_hash_map<std::pair<Address, bool>, std::vector<size_t>> by_code;
};

// All of the user's, whatever they are called. Of a library's, those that the rules say count work.
const std::vector<size_t>& VariablesToRead(Interpreter& python, const PyFrame& frame, bool own) {
  auto& known = python.process().State<KnownVariables>().by_code;
  if (known.size() > kMaxKnownCodes) known.clear();
  const auto [slot, is_new] = known.try_emplace({frame.code, own});
  const std::vector<Address> names = is_new ? python.frames().VariableNames(frame) : std::vector<Address>();
  const Rules& rules = python.process().classifier->rules();
  for (size_t index = 0; index < names.size(); ++index) {
    const std::string& name = python.objects().String(names[index]);
    if (own || (rules.Lists(NameList::kCounters, name) && !rules.Lists(NameList::kNotCounters, name))) {
      slot->second.push_back(index);
    }
  }
  return slot->second;
}

void AddValue(Objects& objects, Address value, bool own, WorkSigns& signs) {
  const std::string& type = objects.TypeName(value);
  // Each poll that finds nothing returns a new one.
  const bool is_empty = IsOneOf(type, {"list", "dict", "set"}) && objects.FirstField(value) == 0;
  if (type == "int") {
    signs.counters = Fingerprint(signs.counters, objects.Signed(value));
  } else if (own && !IsOneOf(type, {"", "float", "bool", "NoneType"}) && !objects.IsException(value) && !is_empty) {
    // A float is as likely to be the time.
    signs.objects = Fingerprint(signs.objects, value);
  }
}

// A script's top level keeps its variables among the globals.
void AddGlobals(Interpreter& python, const PyFrame& frame, WorkSigns& signs) {
  Objects& objects = python.objects();
  for (const auto& [name, value] :
       objects.DictItems(python.memory().Follow(frame.address, python.layout().frame_globals))) {
    if (!absl::StartsWith(objects.String(name), "__")) AddValue(objects, value, true, signs);
  }
}

}  // namespace

WorkSigns WorkSignsOf(Interpreter& python, const PyThread& thread) {
  WorkSigns signs;
  const ProcessView& process = python.process();
  if (std::ranges::any_of(thread.stack, HasRole{FrameRole::kComputes})) {
    for (const PyFrame& frame : thread.stack) {
      signs.library_lines = Fingerprint(signs.library_lines, frame.code, frame.line);
    }
  }
  const auto is_own = [&](const PyFrame& frame) { return process.IsUserSource(frame.file); };
  if (thread.view->tid() != process.pid() && std::ranges::none_of(thread.stack, is_own)) return signs;
  // A loop's variables are in the frame that has the loop, so the outer frames matter most.
  const auto root = std::ranges::find_if(thread.stack, StartsProcess);
  size_t own_frames = 0;
  size_t frames = 0;
  for (auto frame = std::make_reverse_iterator(root); frame != thread.stack.rend() && ++frames <= kMaxFramesRead;
       ++frame) {
    const bool own = is_own(*frame) && ++own_frames <= kMaxUserFrames;
    if (own && frame->function == "<module>") AddGlobals(python, *frame, signs);
    for (const size_t index : VariablesToRead(python, *frame, own)) {
      AddValue(python.objects(), python.frames().Variable(*frame, index), own, signs);
    }
  }
  return signs;
}

}  // namespace torchbpf::python

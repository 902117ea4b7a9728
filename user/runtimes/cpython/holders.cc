#include "runtimes/cpython/holders.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_join.h"
#include "base/paths.h"
#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/bytecode_paths.h"
#include "runtimes/cpython/reach.h"

namespace torchbpf::python {
namespace {

constexpr int kMaxWrapping = 4;
constexpr size_t kMaxEntered = 512;
constexpr size_t kMaxNamedGlobals = 4096;

struct WithBlocks {
  bool indexed = false;
  absl::flat_hash_map<Address, std::vector<const PyThread*>> inside;
  std::map<int, std::vector<Address>> of_thread;
  absl::flat_hash_map<Address, std::string> places;
};

struct Users {
  std::map<std::string, absl::flat_hash_map<Address, std::set<int>>> by_methods;
};

void AddEntered(Interpreter& python, Address manager, int depth, std::vector<Address>& entered) {
  if (manager == 0 || depth > kMaxWrapping || entered.size() > kMaxEntered) return;
  Objects& objects = python.objects();
  entered.push_back(manager);
  const Items attributes = objects.Attributes(manager);
  AddEntered(python, objects.ValueOf(attributes, "_semlock"), depth + 1, entered);
  if (objects.TypeName(manager) == "Condition") {
    AddEntered(python, objects.ValueOf(attributes, "_lock"), depth + 1, entered);
  }
  if (const std::optional<PyFrame> body = python.frames().FrameOfGenerator(objects.ValueOf(attributes, "gen"))) {
    for (const Address inner : python.frames().Managers(*body)) AddEntered(python, inner, depth + 1, entered);
  }
}

WithBlocks& IndexWithBlocks(Interpreter& python) {
  auto& blocks = python.Notes<WithBlocks>();
  if (std::exchange(blocks.indexed, true)) return blocks;
  for (const auto& [tid, thread] : python.threads()) {
    std::vector<Address>& entered = blocks.of_thread[tid];
    // Inside Condition.wait a thread keeps its `with`, but not the lock.
    std::vector<Address> released;
    for (const PyFrame& frame : thread.stack) {
      if (frame.Is("/threading.py", {"wait"}) || frame.Is("/multiprocessing/synchronize.py", {"wait"}) ||
          frame.Is("/asyncio/locks.py", {"wait"})) {
        const Address self = python.frames().Local(frame, "self");
        if (python.objects().TypeName(self) == "Condition") AddEntered(python, self, 0, released);
      }
      std::vector<Address> managers = python.frames().Managers(frame);
      // 3.12 stops at an instruction with a handler of its own, so an `async with` looks entered while it is entering.
      const bool entering =
          python.layout().minor == 12 && &frame != thread.stack.data() && std::prev(&frame)->function == "__aenter__";
      if (entering && !managers.empty()) managers.pop_back();
      for (const Address manager : managers) AddEntered(python, manager, 0, entered);
    }
    std::erase_if(entered, [&](Address object) { return std::ranges::count(released, object) > 0; });
    for (const Address object : entered) {
      std::vector<const PyThread*>& threads = blocks.inside[object];
      if (threads.empty() || threads.back() != &thread) threads.push_back(&thread);
    }
  }
  return blocks;
}

}  // namespace

std::vector<Party> ThreadsInsideWith(Interpreter& python, Address object) {
  std::vector<Party> parties;
  for (const PyThread* thread : IndexWithBlocks(python).inside[object]) parties.push_back(thread->view->AsParty());
  return parties;
}

std::vector<Party> ThreadsInsideWithOfType(Interpreter& python, absl::string_view type) {
  std::vector<Party> parties;
  for (const auto& [tid, entered] : IndexWithBlocks(python).of_thread) {
    if (std::ranges::any_of(entered, [&](Address object) { return python.objects().TypeName(object) == type; })) {
      parties.push_back(python.threads().at(tid).view->AsParty());
    }
  }
  return parties;
}

void NoteWhereTaken(Interpreter& python, Address lock, Resource& resource) {
  const auto holder =
      resource.parties.size() == 1 ? python.threads().find(resource.parties[0].tid) : python.threads().end();
  if (holder == python.threads().end()) return;
  const auto [known, is_new] = python.Notes<WithBlocks>().places.try_emplace(lock);
  const std::vector<PyFrame>& stack = holder->second.stack;
  for (auto frame = stack.rbegin(); is_new && frame != stack.rend() && known->second.empty(); ++frame) {
    const std::vector<Address> managers =
        python.process().IsUserSource(frame->file) ? python.frames().Managers(*frame) : std::vector<Address>();
    const auto own = std::ranges::find(managers, lock);
    if (own == managers.end()) continue;
    const std::vector<int> lines =
        LinesOfWithBlocks(ReadInstructions(python.objects(), frame->code).value_or(Instructions()), frame->offset);
    if (python.layout().minor >= 10 && lines.size() == managers.size()) {
      known->second = absl::StrCat(Basename(frame->file), ":", lines[own - managers.begin()]);
    }
  }
  if (!known->second.empty()) resource.reasons.push_back({"lock_taken_at", {resource.what, known->second}});
}

std::vector<Party> ThreadsThatUse(Interpreter& python, Address object, Names methods,
                                  const std::function<bool(const PyThread&)>& skip) {
  // Indexed once an inspection for all objects, as a thousand threads may each wait for their own.
  const auto [slot, is_new] = python.Notes<Users>().by_methods.try_emplace(absl::StrJoin(methods, " "));
  auto& users = slot->second;
  for (auto entry = python.threads().begin(); is_new && entry != python.threads().end(); ++entry) {
    const int tid = entry->first;
    const auto note = [&](Address reached) { users[reached].insert(tid); };
    for (const PyFrame& frame : entry->second.stack) {
      if (!IsThreadPlumbing(frame) && python.frames().Mentions(frame, methods)) VisitReachable(python, frame, note);
    }
    for (const Address manager : IndexWithBlocks(python).of_thread[tid]) {
      for (const auto& [name, value] : python.objects().Attributes(manager)) note(value);
    }
  }
  std::vector<Party> parties;
  for (const int tid : users[object]) {
    const PyThread& thread = python.threads().at(tid);
    if (!skip(thread)) parties.push_back(thread.view->AsParty());
  }
  return parties;
}

bool BlameUnreleasedAcquire(Interpreter& python, Address lock, const std::function<bool(const PyThread&)>& awaits_it,
                            Resource& resource) {
  absl::flat_hash_map<Address, std::vector<int>> lines_of_code;
  std::vector<Party> parties;
  for (const Party& user : ThreadsThatUse(python, lock, {"acquire"}, std::not_fn(awaits_it))) {
    const auto& stack = python.threads().at(user.tid).stack;
    const auto frame =
        std::ranges::find_if(stack, [&](const PyFrame& one) { return python.process().IsUserSource(one.file); });
    if (frame == stack.end() || python.frames().Mentions(*frame, {"release"})) continue;
    const auto [slot, is_new] = lines_of_code.try_emplace(frame->code);
    if (is_new) slot->second = LinesThatCall(python.objects(), frame->code, "acquire");
    // One that waits in an acquire() may be in a wrapper, whose caller releases the lock.
    const std::vector<int>& lines = slot->second;
    if (lines.empty() || std::ranges::count(lines, frame->line) > 0) continue;
    parties.push_back(user);
    resource.advice = {"acquire_without_release",
                       {frame->function, absl::StrCat(Basename(frame->file), ":", lines[0])}};
  }
  if (parties.empty()) return false;
  resource.parties = std::move(parties);
  resource.evidence = Evidence::kWeak;
  resource.basis = "an acquire() in its own code, which has no release()";
  return true;
}

std::string NameInCode(Interpreter& python, const PyThread& thread, Address object) {
  const auto frame = std::ranges::find_if(
      thread.stack, [&](const PyFrame& frame) { return python.process().IsUserSource(frame.file); });
  if (frame == thread.stack.end()) return "";
  Objects& objects = python.objects();
  const auto name_in = [&](const Items& items) -> std::string {
    for (size_t i = 0; i < std::min(items.size(), kMaxNamedGlobals); ++i) {
      const auto& [name, value] = items[i];
      const bool wraps =
          IsOneOf(objects.TypeName(value), {"Lock", "RLock"}) && objects.Attribute(value, "_semlock") == object;
      if (value == object || wraps) return objects.String(name);
    }
    return "";
  };
  // A global's name is the same for every waiter, which a local's is not.
  const std::string global =
      name_in(objects.DictItems(python.memory().Follow(frame->address, python.layout().frame_globals)));
  if (!global.empty()) return absl::StrCat(" '", global, "'");
  const std::vector<Address> names = python.frames().VariableNames(*frame);
  const Address self = python.frames().Local(*frame, "self");
  const std::string attribute = name_in(objects.Attributes(self));
  if (!attribute.empty()) return absl::StrCat(" '", objects.TypeName(self), ".", attribute, "'");
  // Tasks pass their locks as arguments far more often than threads do.
  for (size_t i = 0; thread.view->runs_on != 0 && i < names.size(); ++i) {
    if (python.frames().Variable(*frame, i) == object) return absl::StrCat(" '", objects.String(names[i]), "'");
  }
  return "";
}

Address ConditionAwaitedBy(Interpreter& python, const PyThread& thread) {
  if (thread.stack.empty() || !thread.stack[0].Is("/threading.py", {"wait"})) return 0;
  const Awaited& awaited = AwaitedBy(python, thread);
  const Address waiter = python.frames().Local(thread.stack[0], "waiter");
  const bool on_waiter = awaited.kind == Awaited::Kind::kUnknown || awaited.object == waiter;
  return waiter != 0 && on_waiter ? python.frames().Local(thread.stack[0], "self") : 0;
}

}  // namespace torchbpf::python

#include "runtimes/cpython/pauses.h"

#include <algorithm>

#include "runtimes/cpython/awaited.h"
#include "runtimes/futex.h"

namespace torchbpf::python {
namespace {

constexpr int32_t kAttached = 1;
constexpr int kPauseSlack = 256;  // Where the record lies is not published, and a patch release may move it.

// _stoptheworld_state. The runtime has one, and so has each interpreter.
struct PauseRecord {
  uint8_t mutex;
  uint8_t requested;
  uint8_t stopped;
  uint8_t global;
  uint32_t event;
  uint64_t countdown;
  Address requester;
};

struct Pause {
  Address record = 0;
  const PyThread* requester = nullptr;
  std::vector<const ThreadView*> stopped;  // Those that wait for its end. The others are blocked on something else.
  std::vector<const ThreadView*> late;
};

struct Pauses {
  std::map<Address, std::optional<Pause>> by_interpreter;
};

Address InterpreterOf(Interpreter& python, const PyThread& thread) {
  return python.memory().Follow(thread.state, python.layout().thread_interpreter);
}

// `interpreter` is 0 for the runtime's record.
std::optional<Pause> PauseNear(Interpreter& python, Address expected, Address interpreter) {
  Memory& memory = python.memory();
  for (Address address = expected - kPauseSlack; address <= expected + kPauseSlack; address += 8) {
    const PauseRecord record = memory.Read<PauseRecord>(address).value_or(PauseRecord{});
    if ((record.mutex & 1) == 0 || record.requested != 1 || record.stopped > 1 || record.requester == 0) continue;
    Pause pause{address};
    for (const auto& [tid, thread] : python.threads()) {
      if (thread.state == 0 || (interpreter != 0 && InterpreterOf(python, thread) != interpreter)) continue;
      const Address status = thread.state + python.layout().thread_status;
      const Address parked_at = ParkedAt(python, *thread.view);
      if (thread.state == record.requester) {
        pause.requester = &thread;
      } else if (parked_at == status || parked_at == address) {  // The second wants a pause of its own.
        pause.stopped.push_back(thread.view);
      } else if (record.stopped == 0 && memory.Read<int32_t>(status) == kAttached) {
        pause.late.push_back(thread.view);
      }
    }
    if (pause.requester != nullptr) return pause;
  }
  return std::nullopt;
}

const std::optional<Pause>& PauseOf(Interpreter& python, const PyThread& thread) {
  const Address interpreter = InterpreterOf(python, thread);
  const auto [slot, is_new] = python.Notes<Pauses>().by_interpreter.try_emplace(interpreter);
  if (is_new) slot->second = PauseNear(python, interpreter + python.layout().interpreter_pause, interpreter);
  if (is_new && !slot->second) slot->second = PauseNear(python, python.runtime() + python.layout().runtime_pause, 0);
  return slot->second;
}

// The requester wakes every millisecond, and nothing counts pauses. But the end of one wakes each stopped thread, and a
// late thread has to sleep before it can end.
SeenWait RequesterWait(Interpreter& python, const Pause& pause) {
  SeenWait wait{.resource = {.key = absl::StrCat("stop:", KeyOf(python.process(), pause.record)),
                             .kind = WaitKind::kGil,
                             .what = "all threads to stop for a stop-the-world pause",
                             .basis = "the threads that are still attached to the interpreter",
                             .advice = {"native_code_must_detach"}},
                .until_changed = pause.requester->view->signs.counters};
  for (const ThreadView* late : pause.late) {
    wait.resource.parties.push_back(late->AsParty());
    wait.until_changed = Fingerprint(*wait.until_changed, late->tid(), late->facts.sleeps, late->signs.counters);
  }
  if (!pause.stopped.empty()) {
    const ThreadView& first =
        **std::ranges::max_element(pause.stopped, {}, [](const ThreadView* view) { return view->facts.asleep_ns; });
    wait.until_changed = Fingerprint(first.tid(), first.facts.sleeps);
    wait.age_ns = first.facts.asleep_ns;
  }
  return wait;
}

}  // namespace

std::optional<SeenWait> PauseWait(Interpreter& python, const PyThread& thread) {
  if (python.layout().thread_status == kAbsent || thread.state == 0) return std::nullopt;
  const std::optional<Pause>& pause = PauseOf(python, thread);
  if (!pause) return std::nullopt;
  if (&thread == pause->requester && !pause->late.empty()) return RequesterWait(python, *pause);
  if (std::ranges::count(pause->stopped, thread.view) == 0) return std::nullopt;
  return SeenWait{.resource = {.key = KeyOf(python.process(), pause->record),
                               .kind = WaitKind::kGil,
                               .what = "the end of a stop-the-world pause",
                               .parties = {pause->requester->view->AsParty()},
                               .basis = "the interpreter's record of who asked for it",
                               .advice = {pause->late.empty() ? "all_threads_paused" : "native_code_must_detach"}}};
}

}  // namespace torchbpf::python

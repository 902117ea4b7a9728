#include "runtimes/cpython/mutexes.h"

#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/futex.h"
#include "runtimes/readings.h"

namespace torchbpf::python {
namespace {

constexpr int kMaxNestedSections = 64;

// A thread's critical sections are a list on its stack. Each link has two flags, about the section that it leads to.
constexpr Address kInactiveSection = 1;
constexpr Address kTwoMutexes = 2;

struct SectionHolders {
  std::optional<absl::flat_hash_map<Address, Party>> by_mutex;
};

// A thread gives up all its sections when it blocks in the interpreter, and they are then marked inactive.
std::optional<Party> ThreadInSection(Interpreter& python, Address mutex) {
  if (python.layout().thread_section == kAbsent) return std::nullopt;
  Memory& memory = python.memory();
  auto& holders = python.Notes<SectionHolders>().by_mutex;
  if (!holders) {
    holders.emplace();
    for (const auto& [tid, thread] : python.threads()) {
      Address link = memory.Follow(thread.state, python.layout().thread_section);
      for (int depth = 0; link != 0 && (link & kInactiveSection) == 0 && depth < kMaxNestedSections; ++depth) {
        const Address section = link & ~kTwoMutexes;
        (*holders)[memory.Follow(section, 8)] = thread.view->AsParty();
        if ((link & kTwoMutexes) != 0) (*holders)[memory.Follow(section, 16)] = thread.view->AsParty();
        link = memory.Follow(section);
      }
    }
  }
  const auto holder = holders->find(mutex);
  return holder != holders->end() ? std::optional(holder->second) : std::nullopt;
}

}  // namespace

std::optional<SeenWait> MutexWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const Awaited& awaited = AwaitedBy(python, thread);
  if (awaited.kind != Awaited::Kind::kMutex) return std::nullopt;
  const std::optional<Party> holder = ThreadInSection(python, awaited.primitive);
  // One that has no holder may be in use as a signal.
  const bool timed = thread.view->argument(3) != 0;
  if (!holder && (timed || thread.view->library_thread || python.layout().assumed)) return std::nullopt;
  Resource resource{.key = KeyOf(python.process(), awaited.primitive),
                    .kind = WaitKind::kMutex,
                    .what = awaited.object == 0
                                ? absl::StrCat("PyMutex ", Hex(awaited.primitive))
                                : absl::StrCat("the critical section of ", python.objects().TypeName(awaited.object),
                                               NameInCode(python, thread, awaited.object))};
  if (holder) {
    resource.parties = {*holder};
    resource.basis = "the thread's list of critical sections";
    resource.advice = {"critical_section_held"};
  } else if (awaited.object == 0) {
    resource.advice = {"pymutex_has_no_owner"};
  }
  return LockWait(readings.job, *thread.view, std::move(resource));
}

}  // namespace torchbpf::python

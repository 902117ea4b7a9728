#include "runtimes/ipc/handlers.h"

#include <sys/syscall.h>

#include <algorithm>

#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/cpython/library_rules.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxFramesOfAHandler = 32;

struct Handlers {
  bool indexed = false;
  std::map<uint32_t, std::vector<Party>> by_descriptor;
};

struct FileHolders : Handlers {};

struct Readers {
  std::map<int, std::map<uint32_t, std::vector<Party>>> by_descriptor;  // By pid first.
};

bool IsBusy(python::Interpreter& python, const python::PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (view.library_thread || thread.stack.empty()) return false;
  if (view.runs_on != 0) {
    const std::optional<python::Signal> signal = SignalOnStack(python, thread, /*shared=*/false);
    return signal ? IsLock(signal->kind) : thread.stack[0].Is("/asyncio/tasks.py", {"sleep"});
  }
  using enum python::Awaited::Kind;
  const auto awaited = AwaitedBy(python, thread).kind;
  return !view.blocked() || IsInSleep(view) || awaited == kRLock ||
         (awaited == kLock && !IsThreadPlumbing(thread.stack[0]));
}

// Outermost first, as a handler is given its connection when it starts. Globals would lead to every connection.
std::vector<Address> VariablesOf(python::Interpreter& python, const python::PyThread& thread) {
  std::vector<Address> values;
  size_t frames = 0;
  for (auto frame = std::make_reverse_iterator(std::ranges::find_if(thread.stack, StartsProcess));
       frame != thread.stack.rend() && frames < kMaxFramesOfAHandler; ++frame) {
    if (IsThreadPlumbing(*frame)) continue;
    ++frames;
    const size_t count = python.frames().VariableNames(*frame).size();
    for (size_t index = 0; index < count; ++index) values.push_back(python.frames().Variable(*frame, index));
  }
  return values;
}

// A text file wraps a buffered one, and that a raw one, which begins with its descriptor.
std::optional<uint32_t> DescriptorOf(python::Objects& objects, Address file) {
  constexpr int kBufferOfText = 16;
  if (objects.TypeName(file) == "_io.TextIOWrapper") {
    file = objects.memory().Follow(file, objects.layout().body + kBufferOfText);
  }
  if (objects.TypeName(file) == "_io.BufferedReader") file = objects.FirstField(file);
  if (objects.TypeName(file) != "_io.FileIO") return std::nullopt;
  return static_cast<uint32_t>(objects.FirstField(file));
}

}  // namespace

const std::vector<Party>& HoldersOfFile(python::Interpreter& python, uint32_t descriptor) {
  auto& holders = python.Notes<FileHolders>();
  if (std::exchange(holders.indexed, true)) return holders.by_descriptor[descriptor];
  for (const auto& [tid, thread] : python.threads()) {
    if (thread.view->library_thread || thread.view->runs_on != 0) continue;
    for (const Address value : VariablesOf(python, thread)) {
      if (const auto fd = DescriptorOf(python.objects(), value)) {
        holders.by_descriptor[*fd].push_back(thread.view->AsParty());
      }
    }
  }
  return holders.by_descriptor[descriptor];
}

const std::vector<Party>& BusyHandlersOf(const Readings& readings, const file_record& socket) {
  static const std::vector<Party> kNobody;
  const ProcessView* process = readings.job.FindProcess(static_cast<int>(socket.pid));
  python::Interpreter* python = process != nullptr ? readings.python.Of(*process) : nullptr;
  if (python == nullptr) return kNobody;
  auto& handlers = python->Notes<Handlers>();
  if (std::exchange(handlers.indexed, true)) return handlers.by_descriptor[socket.fd];
  for (const auto& entry : python->threads()) {
    const python::PyThread& thread = entry.second;
    if (!IsBusy(*python, thread)) continue;
    python::VisitFrom(python->objects(), VariablesOf(*python, thread), [&](Address object) {
      // A socket object begins with its descriptor.
      if (!python->objects().IsInstance(object, "_socket.socket")) return;
      handlers.by_descriptor[static_cast<uint32_t>(python->objects().FirstField(object))].push_back(
          thread.view->AsParty());
    });
  }
  return handlers.by_descriptor[socket.fd];
}

std::vector<Party> ReadersOf(const JobView& job, const file_record& socket) {
  const ProcessView* process = job.FindProcess(static_cast<int>(socket.pid));
  if (process == nullptr) return {};
  auto& readers = job.notes.Get<Readers>().by_descriptor;
  const auto [slot, is_new] = readers.try_emplace(process->pid());
  for (auto entry = process->threads.begin(); is_new && entry != process->threads.end(); ++entry) {
    const ThreadView& thread = entry->second;
    if (thread.runs_on == 0 && thread.blocked() && IsInSyscall(thread, {SYS_read, SYS_recvfrom, SYS_recvmsg})) {
      slot->second[static_cast<uint32_t>(thread.argument(0))].push_back(thread.AsParty());
    }
  }
  return slot->second[socket.fd];
}

}  // namespace torchbpf

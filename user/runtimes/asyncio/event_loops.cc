#include "runtimes/asyncio/event_loops.h"

#include <sys/syscall.h>

#include <algorithm>

#include "runtimes/futex.h"
#include "runtimes/ipc/ipc.h"

namespace torchbpf::asyncio {
namespace {

using python::Interpreter;
using python::Objects;
using python::PyFrame;
using python::PyThread;

constexpr size_t kMaxTasks = 1024;
constexpr size_t kMaxAwaitDepth = 128;
constexpr size_t kTaskWords = 32;
constexpr size_t kUvloopWords = 160;
constexpr int kFirstId = 1 << 23;  // The kernel's ids end at half of that.
constexpr int kIds = 1 << 30;

struct IdCounter {
  int next = 0;
};

struct KnownTask {
  int id = 0;
  uint64_t position = 0;
  Nanos since = 0;
  uint64_t variables = 0;  // Of the user's frames. 0 if it has none.
};

struct KnownTasks {
  std::map<std::pair<Address, Address>, KnownTask> by_task_and_coroutine;
};

struct TaskFields {
  SuspendedTask task;
  Address name = 0;
};

// Such as "_cython_3_0_12.coroutine". It has no frame.
bool IsCythonCoroutine(absl::string_view type) {
  return absl::StartsWith(type, "_cython_") &&
         (absl::EndsWith(type, ".coroutine") || absl::EndsWith(type, ".generator"));
}

bool IsCoroutine(absl::string_view type) {
  return IsOneOf(type, {"coroutine", "generator"}) || IsCythonCoroutine(type);
}

// The struct differs between versions, but only one of its fields can be a coroutine. 0 if it awaits anything else.
Address AwaitedByCython(Objects& objects, Address coroutine) {
  const size_t size = objects.memory().Follow(objects.TypeOf(coroutine), objects.layout().type_basic_size);
  for (const Address field : objects.memory().Words(coroutine, std::min(size / 8, kTaskWords))) {
    const std::string& type = objects.TypeName(field);
    if (IsCoroutine(type) || StartsWithAny(type, {"async_generator_a", "coroutine_wrapper"})) return field;
  }
  return 0;
}

// The struct is not published. In every version the awaited future, the coroutine and the name lie in a row.
TaskFields FieldsOf(Objects& objects, Address task) {
  if (const Address coroutine = objects.Attribute(task, "_coro")) {
    const Address awaited = objects.Attribute(task, "_fut_waiter");
    return {{task, objects.Attribute(task, "_loop"), objects.IsScalar(awaited) ? 0 : awaited, coroutine},
            objects.Attribute(task, "_name")};
  }
  const std::vector<Address> words = objects.memory().Words(
      task, std::min<size_t>(objects.memory().Follow(objects.TypeOf(task), objects.layout().type_basic_size) / 8,
                             kTaskWords));
  for (size_t i = words.size(); i > 5; --i) {
    if (!IsCoroutine(objects.TypeName(words[i - 2]))) continue;
    return {{task, objects.FirstField(task), objects.IsScalar(words[i - 3]) ? 0 : words[i - 3], words[i - 2]},
            words[i - 1]};
  }
  return {};
}

bool InUvloop(const NativeFrame& frame) { return absl::StartsWith(frame.library(), "loop.cpython"); }

bool RunsALoop(const PyThread& thread) {
  return thread.Find("/asyncio/base_events.py", {"run_forever", "_run_once"}) != nullptr ||
         std::ranges::any_of(thread.view->native.frames, InUvloop);
}

// From 3.14 each thread links its tasks into a ring, by a field in the middle of each.
void AddLinkedTasks(Interpreter& python, const PyThread& thread, std::vector<Address>& tasks) {
  const Address head = thread.state + python.layout().thread_size + python.layout().thread_tasks;
  for (Address node = python.memory().Follow(head); node != 0 && node != head && tasks.size() <= kMaxTasks;
       node = python.memory().Follow(node)) {
    size_t back = 1;
    while (back < kTaskWords && !IsTask(python.objects(), node - 8 * back)) ++back;
    if (back == kTaskWords) return;
    tasks.push_back(node - 8 * back);
  }
}

std::vector<Address> AllTasks(Interpreter& python, const std::vector<const PyThread*>& threads) {
  std::vector<Address> tasks = python.objects().WeakSetMembers(
      python.ModuleGlobal("asyncio.tasks", python.layout().minor >= 12 ? "_scheduled_tasks" : "_all_tasks"));
  for (size_t i = 0; python.layout().thread_tasks != python::kAbsent && i < threads.size(); ++i) {
    AddLinkedTasks(python, *threads[i], tasks);
  }
  std::ranges::sort(tasks);
  return tasks;
}

EventLoop DescribeLoop(Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  const NativeFrame* caller = LibcCallerOf(view);
  const bool selects =
      thread.stack.size() > 1 && thread.stack[0].In("/selectors.py") && thread.stack[1].function == "_run_once";
  const bool polls = caller != nullptr && InUvloop(*caller) && IsInSyscall(view, {NR_EPOLL_WAIT, SYS_epoll_pwait});
  const PyFrame* until = thread.Find("/asyncio/base_events.py", {"run_until_complete"});
  const PyFrame* runner = thread.Find("/asyncio/runners.py", {"run"});
  return {&thread, view.blocked() && (selects || polls),
          until != nullptr    ? python.frames().Local(*until, "future")
          : runner != nullptr ? python.frames().Local(*runner, "task")
                              : 0};
}

// A loop records the ident of the thread that runs it. uvloop's is a field of a struct that we do not know.
const PyThread* ThreadOfLoop(Interpreter& python, Address loop, const std::vector<const PyThread*>& threads) {
  const std::optional<uint64_t> ident = python.objects().Unsigned(python.objects().Attribute(loop, "_thread_id"));
  const size_t size = python.memory().Follow(python.objects().TypeOf(loop), python.layout().type_basic_size) / 8;
  const std::vector<uint64_t> idents =
      ident ? std::vector{*ident} : python.memory().Words(loop, std::min(size, kUvloopWords));
  const auto found = std::ranges::find_if(
      threads, [&](const PyThread* thread) { return std::ranges::count(idents, thread->view->pthread()) > 0; });
  return found != threads.end() ? *found : nullptr;
}

// Innermost first. Each frame keeps what it awaits on top of its value stack.
std::vector<PyFrame> StackOf(Interpreter& python, Address coroutine) {
  std::vector<PyFrame> stack;
  for (size_t depth = 0; depth < kMaxAwaitDepth; ++depth) {
    if (IsCythonCoroutine(python.objects().TypeName(coroutine))) {
      coroutine = AwaitedByCython(python.objects(), coroutine);
      continue;
    }
    if (StartsWithAny(python.objects().TypeName(coroutine), {"async_generator_a", "coroutine_wrapper"})) {
      coroutine = python.objects().FirstField(coroutine);
    }
    std::optional<PyFrame> frame = python.frames().FrameOfGenerator(coroutine);
    if (!frame) break;
    coroutine = python.frames().TopOfStack(*frame);
    stack.push_back(*std::move(frame));
  }
  std::ranges::reverse(stack);
  return stack;
}

// Nothing counts a task's steps, so a change in this or in its variables is the only sign that it has run. Addresses
// alone would not do: in a loop, each new future and coroutine tends to lie where the last one did.
uint64_t PositionOf(Interpreter& python, const SuspendedTask& task, const std::vector<PyFrame>& stack) {
  Objects& objects = python.objects();
  uint64_t position = task.awaited;
  for (const PyFrame& frame : stack) position = Fingerprint(position, frame.address, frame.offset);
  if (!stack[0].Is("/asyncio/tasks.py", {"sleep"})) return position;
  const Address deadline = objects.Attribute(python.frames().Local(stack[0], "h"), "_when");
  return Fingerprint(position, objects.FirstField(deadline));
}

uint64_t FingerprintOfOwnVariables(Interpreter& python, const std::vector<PyFrame>& stack) {
  uint64_t variables = 0;
  for (const PyFrame& frame : stack) {
    if (!python.process().IsUserSource(frame.file)) continue;
    variables = Fingerprint(variables, python.frames().FingerprintOfVariables(frame));
  }
  return variables;
}

class TaskReader {
 public:
  TaskReader(JobView& job, ProcessView& process, Interpreter& python, EventLoops& found)
      : job_(job),
        process_(process),
        python_(python),
        found_(found),
        known_(std::exchange(process.State<KnownTasks>(), {})),
        views_(std::exchange(process.coroutines, {})) {}

  void Add(const SuspendedTask& task, const PyThread& thread) {
    std::vector<PyFrame> stack = StackOf(python_, task.coroutine);
    // It has finished, or it is a Cython coroutine that is running or awaits a future by itself.
    if (stack.empty()) return;
    // Before 3.11, uvloop.run leaves no frame that refers to its task.
    if (stack.back().Is("/uvloop/__init__.py", {"wrapper"})) found_.loops.at(task.loop).main_task = task.object;
    if (std::ranges::count(thread.stack, stack.back().address, &PyFrame::address) > 0) {
      found_.ids[task.object] = thread.view->tid();
      return;
    }
    const uint64_t position = PositionOf(python_, task, stack);
    KnownTask& known = process_.State<KnownTasks>().by_task_and_coroutine[{task.object, task.coroutine}] =
        known_.by_task_and_coroutine[{task.object, task.coroutine}];
    // The package that the job was started from is known to be the user's only from the second inspection on.
    const uint64_t variables = FingerprintOfOwnVariables(python_, stack);
    const bool ran =
        known.id == 0 || known.position != position || (known.variables != 0 && known.variables != variables);
    if (known.id == 0) known.id = kFirstId + job_.states.Get<IdCounter>().next++ % kIds;
    // No task runs while its loop's thread sleeps.
    const Nanos thread_rests_since = job_.now - thread.view->facts.asleep_ns;
    known = {known.id, position, ran ? thread_rests_since : std::min(known.since, thread_rests_since), variables};

    process_.coroutines.insert(views_.extract(known.id));
    ThreadView& view = process_.coroutines[known.id];
    view.facts = {.pid = process_.pid(),
                  .tid = known.id,
                  .state = ThreadState::kSleeping,
                  .start_ns = 1,
                  .asleep_ns = job_.now - known.since};
    view.process = &process_;
    view.ran = ran;
    view.native.complete = true;
    view.runs_on = thread.view->tid();
    found_.ids[task.object] = known.id;
    found_.tasks[known.id] = task;
    python_.AddCoroutine(
        {.view = &view, .stack = std::move(stack), .fresh = true, .name = NameOfTask(python_, task.object)});
  }

 private:
  JobView& job_;
  ProcessView& process_;
  Interpreter& python_;
  EventLoops& found_;
  KnownTasks known_;
  std::map<int, ThreadView> views_;
};

void ReadProcess(JobView& job, ProcessView& process, Interpreter& python, EventLoops& found) {
  TaskReader reader(job, process, python, found);
  std::vector<const PyThread*> threads;
  for (const auto& [tid, thread] : python.threads()) {
    if (!RunsALoop(thread)) continue;
    threads.push_back(&thread);
    if (const PyFrame* frame = thread.Find("/asyncio/base_events.py", {"run_forever"})) {
      found.loops[python.frames().Local(*frame, "self")] = DescribeLoop(python, thread);
    }
  }
  if (threads.empty()) return;
  const std::vector<Address> tasks = AllTasks(python, threads);
  if (tasks.size() > kMaxTasks) {
    job.AddGap(
        {GapCode::kTasksSkipped,
         absl::StrCat("pid ", process.pid(), " has over ", kMaxTasks, " asyncio tasks, and they are not followed"),
         process.pid()});
    return;
  }
  for (const Address object : tasks) {
    const SuspendedTask task = FieldsOf(python.objects(), object).task;
    if (task.coroutine == 0) continue;
    if (const PyThread* thread = found.loops.contains(task.loop) ? nullptr : ThreadOfLoop(python, task.loop, threads)) {
      found.loops[task.loop] = DescribeLoop(python, *thread);
    }
    if (found.loops.contains(task.loop)) reader.Add(task, *found.loops.at(task.loop).thread);
  }
}

}  // namespace

bool IsEventLoop(Objects& objects, Address object) {
  return objects.IsInstance(object, "AbstractEventLoop") || objects.IsInstance(object, "uvloop.loop.Loop");
}

bool IsTask(Objects& objects, Address object) {
  return objects.IsInstance(object, "_asyncio.Task") || objects.TypeName(object) == "Task";
}

// From 3.12 a default name is kept as its number.
std::string NameOfTask(Interpreter& python, Address task) {
  const Address name = FieldsOf(python.objects(), task).name;
  const std::optional<uint64_t> number = python.objects().Unsigned(name);
  return number ? absl::StrCat("Task-", *number) : python.objects().String(name);
}

PerProcess<EventLoops> ReadEventLoops(JobView& job, const python::Interpreters& pythons) {
  PerProcess<EventLoops> loops;
  for (auto& [pid, process] : job.processes) {
    if (Interpreter* python = pythons.Of(process)) {
      ReadProcess(job, process, *python, loops[process]);
    } else {
      process.coroutines.clear();
    }
  }
  return loops;
}

}  // namespace torchbpf::asyncio

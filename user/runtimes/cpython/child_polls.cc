#include "runtimes/cpython/child_polls.h"

#include <set>

#include "runtimes/cpython/reach.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"

namespace torchbpf::python {

std::optional<SeenWait> ChildPollWait(const Readings& readings, Interpreter& python, const PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (view.library_thread || thread.stack.empty() || !IsInSleep(view)) return std::nullopt;
  const bool asks_popen = python.frames().Mentions(thread.stack[0], {"poll"});
  const bool asks_process = python.frames().Mentions(thread.stack[0], {"is_alive", "exitcode"});
  if (!asks_popen && !asks_process) return std::nullopt;
  Objects& objects = python.objects();
  SeenWait wait{.resource = {.key = absl::StrCat("children:", view.tid()),
                             .kind = WaitKind::kChild,
                             .what = "a child process to end, in a loop that polls",
                             .needs_all = false,
                             .evidence = Evidence::kWeak,
                             .basis = "the processes that its loop refers to"}};
  std::set<Party> children;
  VisitReachable(python, thread.stack[0], [&](Address object) {
    const Address popen = asks_process && objects.IsInstance(object, "BaseProcess")
                              ? objects.Attribute(object, "_popen")
                          : asks_popen && objects.IsInstance(object, "Popen") ? object
                                                                              : 0;
    const uint64_t pid = objects.Unsigned(objects.Attribute(popen, "pid")).value_or(0);
    const ProcessView* child = pid != 0 ? readings.job.FindLocalProcess(python.process(), pid) : nullptr;
    if (child != nullptr && child->parent_pid() == python.process().pid()) {
      children.insert({Party::Kind::kProcess, child->pid()});
    }
  });
  if (children.empty()) return std::nullopt;
  wait.resource.parties.assign(children.begin(), children.end());
  MakePoll(view, 0, wait);
  return wait;
}

}  // namespace torchbpf::python

#include "target/job_view.h"

#include <array>
#include <utility>

#include "absl/strings/match.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxForkDepth = 16;

}  // namespace

uint64_t ThreadView::argument(int index) const {
  static constexpr std::array kSyscallArguments = {SYSCALL_ARGUMENT_REGISTERS};
  return facts.registers.value[kSyscallArguments.at(index)];
}

const NativeFrame* ThreadView::FindFrame(absl::string_view prefix) const {
  for (const NativeFrame& frame : native.frames) {
    if (absl::StartsWith(frame.function(), prefix)) return &frame;
  }
  return nullptr;
}

const ThreadView* ProcessView::ThreadByPthread(Address pthread) const {
  const auto found = by_pthread.find(pthread);
  return found != by_pthread.end() && pthread != 0 ? found->second : nullptr;
}

SyscallTracing JobView::TracingOf(int tid) const {
  const auto followed = tracing.followed.find(tid);
  return followed != tracing.followed.end() ? SyscallTracing{true, followed->second, now}
                                            : SyscallTracing{tracing.on, tracing.since, tracing.until};
}

const ProcessView* JobView::FindProcess(int pid) const {
  const auto found = processes.find(pid);
  return found != processes.end() ? &found->second : nullptr;
}

const ProcessView* JobView::FindLocalProcess(const ProcessView& neighbour, uint64_t local_pid) const {
  const ProcessView* same = local_pid <= INT32_MAX ? FindProcess(static_cast<int>(local_pid)) : nullptr;
  if (same != nullptr && same->leader.pid_namespace == neighbour.leader.pid_namespace &&
      same->leader.local_pid == same->pid()) {
    return same;
  }
  for (const auto& [pid, process] : processes) {
    if (process.leader.pid_namespace == neighbour.leader.pid_namespace &&
        std::cmp_equal(process.leader.local_pid, local_pid)) {
      return &process;
    }
  }
  return nullptr;
}

std::vector<const ProcessView*> JobView::ChildrenOf(const ProcessView& parent) const {
  std::vector<const ProcessView*> children;
  for (const auto& [pid, process] : processes) {
    if (process.parent_pid() == parent.pid()) children.push_back(&process);
  }
  return children;
}

bool JobView::IsDescendant(int pid, int ancestor) const {
  const ProcessView* process = FindProcess(pid);
  for (size_t depth = 0; process != nullptr && depth < kMaxForkDepth; ++depth) {
    if (process->parent_pid() == ancestor) return true;
    process = FindProcess(process->parent_pid());
  }
  return false;
}

int JobView::RootOf(int pid) const {
  for (size_t depth = 0; depth < kMaxForkDepth; ++depth) {
    const ProcessView* process = FindProcess(pid);
    if (process == nullptr || FindProcess(process->parent_pid()) == nullptr) break;
    pid = process->parent_pid();
  }
  return pid;
}

std::vector<const ProcessView*> JobView::ForkAncestorsOf(const ProcessView& process) const {
  std::vector<const ProcessView*> ancestors;
  for (const ProcessView* child = &process; child->forked() && ancestors.size() < kMaxForkDepth;) {
    const ProcessView* parent = FindProcess(child->parent_pid());
    if (parent == nullptr) break;
    child = ancestors.emplace_back(parent);
  }
  return ancestors;
}

}  // namespace torchbpf

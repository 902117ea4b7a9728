#include "runtimes/scene.h"

#include <array>

#include "absl/strings/match.h"

namespace torchbpf {
namespace {

// The kernel's task states.
constexpr uint32_t kInterruptible = 0x1;
constexpr uint32_t kUninterruptible = 0x2;
constexpr uint32_t kStopped = 0x4;
constexpr uint32_t kTraced = 0x8;
constexpr uint32_t kFrozen = 0x8000;

constexpr size_t kMaxForkDepth = 16;

}  // namespace

ThreadState ThreadView::state() const {
  if ((record.flags & THREAD_ON_CPU) != 0) return ThreadState::kRunning;
  if ((record.state & kTraced) != 0) return ThreadState::kTraced;
  if ((record.state & (kStopped | kFrozen)) != 0) return ThreadState::kStopped;
  if ((record.state & kUninterruptible) != 0) return ThreadState::kUninterruptible;
  return (record.state & kInterruptible) != 0 ? ThreadState::kSleeping : ThreadState::kRunning;
}

uint64_t ThreadView::argument(int index) const {
  static constexpr std::array kSyscallArguments = {SYSCALL_ARGUMENT_REGISTERS};
  return record.registers.value[kSyscallArguments.at(index)];
}

const NativeFrame* ThreadView::FindFrame(absl::string_view prefix) const {
  for (const NativeFrame& frame : native.frames) {
    if (absl::StartsWith(frame.function(), prefix)) return &frame;
  }
  return nullptr;
}

ThreadView* ProcessView::ThreadByPthread(Address pthread) const {
  const auto found = by_tls_base.find(pthread);
  return found != by_tls_base.end() && pthread != 0 ? found->second : nullptr;
}

ProcessView* Scene::FindProcess(int pid) {
  const auto found = processes.find(pid);
  return found != processes.end() ? &found->second : nullptr;
}

ProcessView* Scene::FindLocalProcess(const ProcessView& neighbour, uint64_t local_pid) {
  for (auto& [pid, process] : processes) {
    if (process.leader.pid_namespace == neighbour.leader.pid_namespace && process.leader.local_pid == local_pid) {
      return &process;
    }
  }
  return nullptr;
}

std::vector<ProcessView*> Scene::ChildrenOf(const ProcessView& parent) {
  std::vector<ProcessView*> children;
  for (auto& [pid, process] : processes) {
    if (process.parent_pid() == parent.pid()) children.push_back(&process);
  }
  return children;
}

std::vector<ProcessView*> Scene::ForkAncestorsOf(const ProcessView& process) {
  std::vector<ProcessView*> ancestors;
  for (const ProcessView* child = &process; child->forked() && ancestors.size() < kMaxForkDepth;) {
    ProcessView* parent = FindProcess(child->parent_pid());
    if (parent == nullptr) break;
    child = ancestors.emplace_back(parent);
  }
  return ancestors;
}

}  // namespace torchbpf

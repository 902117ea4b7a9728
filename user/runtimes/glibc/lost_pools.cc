#include "runtimes/glibc/lost_pools.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "runtimes/owners.h"

namespace torchbpf {
namespace {

// Empty for the interpreter, whose threads are no pool.
absl::string_view LibraryAwaitedIn(const ThreadView& waiter) {
  const auto caller = std::ranges::find_if(waiter.native.frames, [](const NativeFrame& frame) {
    return !frame.in_libc() && !StartsWithAny(frame.library(), {"libstdc++", "libc++"});
  });
  if (caller == waiter.native.frames.end()) return "";
  const NativeFrame* interpreter = waiter.FindFrame("_PyEval_");
  return interpreter != nullptr && interpreter->binary == caller->binary ? "" : caller->library();
}

size_t PoolThreadsOf(const ProcessView& process, absl::string_view library, Nanos started_by) {
  return std::ranges::count_if(process.threads, [&](const auto& entry) {
    const ThreadView& thread = entry.second;
    return thread.library_thread && thread.script.empty() && thread.facts.start_ns <= started_by &&
           std::ranges::count(thread.native.frames, library, &NativeFrame::library) > 0;
  });
}

}  // namespace

void AddPoolLostInFork(const JobView& job, const ThreadView& waiter, Resource& resource) {
  const ProcessView* child = waiter.process;
  const absl::string_view library = child->forked() && !waiter.library_thread ? LibraryAwaitedIn(waiter) : "";
  if (library.empty() || PoolThreadsOf(*child, library, std::numeric_limits<Nanos>::max()) > 0) return;
  for (const ProcessView* parent : job.ForkAncestorsOf(*waiter.process)) {
    if (const size_t lost = PoolThreadsOf(*parent, library, child->leader.process_start_ns); lost > 0) {
      // Which of them would have answered is not known, and another thread of this process might yet.
      resource.parties = {LeftByFork(parent->pid(), 0)};
      resource.evidence = Evidence::kGuess;
      resource.basis = "the threads that its library had before the fork";
      resource.advice = {"pool_forked"};
      resource.reasons.push_back({"pool_lost_in_fork", {std::string(library), Count(lost, "thread")}});
      return;
    }
    child = parent;
  }
}

}  // namespace torchbpf

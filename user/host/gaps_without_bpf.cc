#include "host/gaps_without_bpf.h"

#include <algorithm>

#include "absl/strings/strip.h"
#include "base/text.h"
#include "host/access.h"
#include "host/perf_stacks.h"

namespace torchbpf {
namespace {

bool WakesAndSleeps(const Thread& thread) {
  if (!thread.wait) return !thread.busy && (thread.loops || thread.state == ThreadState::kRunning);
  return thread.wait->timed && thread.loops && !thread.wait->idle;
}

void AddHidingGap(const std::vector<const Thread*>& threads, absl::string_view what, Inspection& inspection) {
  if (threads.empty()) return;
  const std::string others = threads.size() > 1 ? absl::StrCat(" (and ", threads.size() - 1, " more)") : "";
  inspection.gaps.push_back(
      {GapCode::kWithoutBpf, absl::StrCat("thread ", threads[0]->tid, others, " ", what), threads[0]->pid, true});
}

}  // namespace

void AddGapsWithoutBpf(const absl::Status& refusal, const InspectionReader& reader, Inspection& inspection) {
  for (Gap& gap : inspection.gaps) {
    const absl::Status access = gap.code == GapCode::kProcessUnreadable ? CheckAccess(gap.pid) : absl::OkStatus();
    if (!access.ok()) gap.message = std::string(access.message());
  }
  std::set<int> suspects;
  for (const SuspectedPoll& poll : reader.suspected_polls()) suspects.insert(poll.tid);
  std::vector<const Thread*> looping;
  std::vector<const Thread*> unsampled;
  for (const Thread& thread : inspection.threads) {
    if (thread.runs_on != 0 || (thread.library_thread && !suspects.contains(thread.tid))) continue;
    if (thread.state == ThreadState::kRunning && thread.busy && !thread.whole_stack) {
      unsampled.push_back(&thread);
    } else if (suspects.contains(thread.tid) || WakesAndSleeps(thread)) {
      looping.push_back(&thread);
    }
  }
  AddHidingGap(looping, "may be retrying a lock or checking for a file, which only BPF shows", inspection);
  AddHidingGap(unsampled,
               MayUsePerfEvents() ? "is running, and its native stack could not be copied"
                                  : "is running, and may be spinning for a GPU or a lock. Its native stack takes BPF, "
                                    "or perf events, which this host or container refuses",
               inspection);
  inspection.gaps.push_back({GapCode::kWithoutBpf, absl::StrCat("this was seen without BPF, as ",
                                                                absl::StripSuffix(refusal.message(), "."))});
}

}  // namespace torchbpf

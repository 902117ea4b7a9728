#include "analysis/dump_findings.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/rank_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRanksExplained = 4;

}  // namespace

void AddWhatDumpsShow(const InspectionIndex& job, const Cause& cause, Finding& finding) {
  if (cause.kind != FindingKind::kStall || cause.culprits.empty() ||
      !std::ranges::all_of(cause.culprits, [&](int index) { return job.FromDump(index); })) {
    return;
  }
  std::vector<int> done;
  for (const int index : cause.culprits) {
    const int pid = job.thread(index).pid;
    const std::vector<Queued>& queue = job.FindDevice(pid)->queue;
    if (queue.empty()) {
      done.push_back(job.RankOf(pid).value_or(0));
    } else if (job.Awaited(index) == nullptr && finding.why.size() < kMaxRanksExplained) {
      finding.why.push_back(
          {absl::StrCat("Rank ", job.RankOf(pid).value_or(0), " has not finished ", OperationName(queue[0].operation),
                        " on group ", job.inspection().groups[queue[0].group].name,
                        ", although others of that group have"),
           "dump"});
    }
  }
  if (!done.empty()) {
    finding.why.push_back(
        {absl::StrCat("On ", FormatRanks(done), ", all that was issued has finished, and the next call never came",
                      finding.culprits[0].location ? ". The line shown is that of the last call" : ""),
         "dump"});
  }
  finding.activity.reset();
  finding.advice = {AdviceLine{Advice{"dumps_cannot_tell"}}};
}

}  // namespace torchbpf

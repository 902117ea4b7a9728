#include "capture/inspection_budget.h"

#include "absl/strings/str_cat.h"

namespace torchbpf {

void InspectionBudget::AddGap(const ProcessView& process, Spent& spent, absl::string_view what) {
  if (std::exchange(spent.has_gap, true)) return;
  job_.AddGap({GapCode::kInspectionCutShort,
               absl::StrCat("the job is too large for one inspection: from pid ", process.pid(), " on, ", what,
                            ". Name the part that matters with: sudo torchbpf watch --once --pid N"),
               process.pid()});
}

bool InspectionBudget::Admit(const ProcessView& process) {
  Spent& spent = spent_[job_.TreeOf(process)];
  if (spent.processes >= limits_.processes || spent.threads + process.threads.size() > limits_.threads) {
    AddGap(process, spent, "processes were not read");
    return false;
  }
  ++spent.processes;
  spent.threads += process.threads.size();
  return true;
}

bool InspectionBudget::HasTime(const ProcessView& process) {
  if (!limits_.cpu_clock) return true;
  const Nanos now = limits_.cpu_clock();
  if (running_ != nullptr) running_->time += now - since_;
  since_ = now;
  running_ = &spent_[job_.TreeOf(process)];
  if (running_->time <= limits_.time) return true;
  AddGap(process, *running_, "waits were not followed");
  return false;
}

}  // namespace torchbpf

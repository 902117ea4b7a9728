#include "analysis/why.h"

#include <algorithm>
#include <set>
#include <span>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "analysis/divergence.h"
#include "analysis/history.h"
#include "analysis/line_values.h"
#include "analysis/location.h"
#include "base/text.h"
#include "rules/advice_text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxReasons = 5;
constexpr size_t kMaxReasonsOfWaits = 3;

// What the readers have noted about the waits themselves. Those nearest to the culprits come first.
std::vector<Reason> ReasonsOfWaits(const InspectionIndex& job, const Cause& cause) {
  std::vector<Reason> reasons;
  for (const std::vector<int>* threads : {&cause.culprits, &cause.evidence, &cause.waiters}) {
    for (const int index : *threads) {
      for (const Advice& fact :
           job.Awaited(index) != nullptr ? std::span(job.Awaited(index)->reasons) : std::span<const Advice>()) {
        if (reasons.size() == kMaxReasonsOfWaits) return reasons;
        const std::string text(absl::StripSuffix(Worded(fact), "."));
        if (!text.empty() && std::ranges::count(reasons, text, &Reason::text) == 0) reasons.push_back({text, "wait"});
      }
    }
  }
  return reasons;
}

// These hold for any ranks that disagree, so whatever is known of the cause takes their place.
bool IsGeneral(const AdviceLine& line) {
  return IsOneOf(line.back().code, {"collectives_differ", "collective_arguments_differ", "groups_in_other_order",
                                    "collective_against_transfer", "collective_against_other_wait"});
}

void Follow(const Divergence& divergence, Finding& finding) {
  // DDP's own record of a backward pass tells more than where the ranks have gone since.
  const bool known = !finding.advice.empty() && finding.advice[0][0].code == "ddp_unused_parameters";
  if (!divergence.advice.empty() && !known) {
    std::erase_if(finding.advice, IsGeneral);
    finding.advice.insert(finding.advice.begin(), {divergence.advice});
  }
  const absl::flat_hash_set<int> ranks(divergence.in_branch.begin(), divergence.in_branch.end());
  const auto in_branch = [&](const Entry& entry) { return entry.rank && ranks.contains(*entry.rank); };
  if (std::ranges::none_of(finding.culprits, in_branch)) return;
  for (Entry& culprit : finding.culprits) culprit.start_here = in_branch(culprit);
}

// If the finding's threads are all in one file of the user's, its rows have named that already.
void LeaveOutTheOnlyFile(Finding& finding) {
  std::set<absl::string_view> files;
  absl::flat_hash_set<const void*> seen = {nullptr};
  for (const std::vector<Entry>* entries : {&finding.culprits, &finding.waiters}) {
    for (const Entry& entry : *entries) {
      if (!seen.insert(entry.stack.get()).second) continue;
      for (const Frame& frame : *entry.stack) {
        if (frame.user && frame.python) files.insert(NameOfFile(frame.file));
      }
    }
  }
  if (files.size() != 1) return;
  const absl::string_view file = *files.begin();
  for (Reason& reason : finding.why) {
    absl::StrReplaceAll({{absl::StrCat(" ", file, ":"), " line "},
                         {absl::StrCat("() of ", file), "()"},
                         {absl::StrCat(", in ", file), ""}},
                        &reason.text);
  }
}

}  // namespace

void AddWhy(const InspectionIndex& job, const Cause& cause, const Rules& rules, Finding& finding) {
  // The hardware or a setting has been found to be at fault.
  if (!finding.cause.empty() || (!finding.advice.empty() && finding.advice[0][0].code == "settings_differ")) return;
  Divergence divergence = DivergenceOf(job, cause, rules);
  Follow(divergence, finding);
  std::vector<Reason> why = std::move(finding.why);
  // Settings that differ come last, as something else has been found to explain the hang.
  const auto settings =
      std::stable_partition(why.begin(), why.end(), [](const Reason& reason) { return reason.kind != "setting"; });
  std::vector<Reason> last(settings, why.end());
  why.erase(settings, why.end());
  const auto fails = std::ranges::find_if(cause.culprits, [&](int index) { return !job.thread(index).error.empty(); });
  if (fails != cause.culprits.end()) {
    why.insert(why.begin(), {Worded(Advice{"loop_keeps_catching", {job.thread(*fails).error}}), "error"});
  }
  const auto add = [&](std::vector<Reason> reasons) { std::ranges::move(reasons, std::back_inserter(why)); };
  add(ReasonsOfWaits(job, cause));
  add(std::move(divergence.reasons));
  if (cause.kind == FindingKind::kStall && !cause.culprits.empty()) {
    std::vector<Reason> lines = ValuesOnLinesOf(job.thread(cause.culprits[0]), rules);
    for (Reason& line : lines) line.text += cause.culprits.size() > 1 ? ", in " + finding.culprits[0].label : "";
    add(std::move(lines));
  }
  // The record of the collectives is of another nature, so it has a place however many values differ.
  std::vector<Reason> history = HistoryReasons(job, cause);
  why.resize(std::min(why.size(), kMaxReasons - (history.empty() ? 0 : 1)));
  add(std::move(history));
  why.resize(std::min(why.size(), kMaxReasons));
  add(std::move(last));
  finding.why = std::move(why);
  LeaveOutTheOnlyFile(finding);
}

}  // namespace torchbpf

// Follows findings from inspection to inspection.
//
// Two findings are the same hang if they have a live thread in common, so a hang stays one while its kind, its
// culprits and its waiters change. Where that leaves a choice, as for two hangs behind one launcher, those with the
// same culprits are paired first. Once processes of a hang have died, a finding with new culprits is another hang,
// as when a launcher has restarted its workers.
#pragma once

#include <list>
#include <optional>
#include <set>
#include <vector>

#include "monitor/hang.h"
#include "monitor/unresolved_hangs.h"

namespace torchbpf {

struct HangChanges {
  std::vector<int> appeared;  // These two are ids of hangs that stand.
  // In kind or culprits; in waiters, if two inspections in a row agree on that; or in that a culprit polls for a file.
  std::vector<int> changed;
  // Two inspections in a row were without them. One that another has replaced goes unmentioned.
  std::vector<Hang> cleared;
  std::vector<Hang> ended;   // They stood until their job ended: it died hung.
  std::set<int> unresolved;  // The ids of UnresolvedHangs.

  bool any() const { return !appeared.empty() || !changed.empty() || !cleared.empty() || !ended.empty(); }
};

class FindingTracker {
 public:
  struct Circumstances {
    bool job_ended = false;  // All that is watched has. The end of one job of several is noticed without this.
    ExitStatuses exit_statuses = [](int /*pid*/) { return std::nullopt; };
  };

  // Call it for every inspection, in order, with the findings that the inspection confirms.
  HangChanges Update(const Inspection& inspection, const std::vector<Finding>& findings,
                     const Circumstances& circumstances);

  // Those of the last inspection in the order of its findings, and then those that it missed.
  const std::list<Hang>& current() const { return current_; }

  // Whether it continues none of the hangs that stand.
  bool IsNew(const Finding& finding) const;

  // Whether another inspection could confirm a change. `suspected` are the findings that the last inspection suggests
  // by itself.
  bool Unsettled(const std::vector<Finding>& suspected) const;

  // When the next inspection is due, if the job of some hang may be dying.
  std::optional<Nanos> next_inspection() const;
  // Whether an exit status that is about to come may still show that a job died hung.
  bool awaits_status() const { return unresolved_.awaits_status(); }

 private:
  UnresolvedHangs unresolved_;
  std::list<Hang> current_;
  int last_id_ = 0;
};

}  // namespace torchbpf

// The Gloo groups of one process as of the current inspection, with the operations that they have yet to finish.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "runtimes/c10d/local_group.h"
#include "runtimes/gloo/group_layout.h"
#include "runtimes/gloo/recorded_history.h"

namespace torchbpf::gloo {

inline constexpr Probe kEnqueueProbe = {
    .name = "ProcessGroupGloo::enqueue", .program = "on_enqueue", .records_kept = 64};

struct Pending {
  const LocalGroup* group = nullptr;
  Operation operation;
  Address work = 0;
  const ThreadView* worker = nullptr;  // Null while it is queued.
  bool in_callback = false;            // It has finished, and its worker runs what was chained to it.
  std::optional<Nanos> timeout_in_ns;
};

class GroupTracker {
 public:
  void Update(const JobView& job, const ProcessView& process, std::list<LocalGroup>& groups);

  // Each group's oldest first.
  const std::vector<Pending>& pending() const { return pending_; }
  const LocalGroup* GroupOfContext(Address context) const;

 private:
  struct Known {
    GroupObject object;
    int first_worker_tid = 0;  // Addresses and pthread ids are reused.
    std::deque<Operation> recent;
    int64_t issued = -1;  // At the last inspection. The next two hold until that changes.
    std::optional<RecordedHistory> recorded;
    bool stuck = false;
    int issuer_tid = 0;
    const LocalGroup* local = nullptr;
  };

  std::vector<const ThreadView*> FindGroups(const JobView& job, const ProcessView& process, Rtti& rtti);
  void AddHistory(const ProcessView& process, Rtti& rtti);
  void AddGroup(const JobView& job, const ProcessView& process, Rtti& rtti, Known& known,
                std::list<LocalGroup>& groups);
  static void AddRecorded(const JobView& job, const ProcessView& process, Known& known, LocalGroup& group);
  void AddFromStacks(const JobView& job, const ProcessView& process, const std::vector<const ThreadView*>& workers,
                     std::list<LocalGroup>& groups);

  std::map<Address, Known> known_;
  std::vector<Pending> pending_;
};

// Each readable process has one.
using Trackers = PerProcess<const GroupTracker*>;

// Adds each process's Gloo groups to `groups`.
Trackers ReadGloo(const JobView& job, LocalGroups& groups);

}  // namespace torchbpf::gloo

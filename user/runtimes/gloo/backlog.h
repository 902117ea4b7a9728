// The Gloo groups of one process as of the current look, with the operations that they have yet to finish.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "runtimes/gloo/groups.h"
#include "runtimes/ranks/local_group.h"

namespace torchbpf::gloo {

struct Pending {
  const LocalGroup* group = nullptr;
  Operation operation;
  Address work = 0;
  const ThreadView* worker = nullptr;  // Null while it is queued.
  bool in_callback = false;            // It has finished, and its worker runs what was chained to it.
  std::optional<Nanos> timeout_in_ns;
};

class Groups {
 public:
  void Update(Scene& scene, ProcessView& process);

  // Each group's oldest first.
  const std::vector<Pending>& pending() const { return pending_; }
  const LocalGroup* GroupOfContext(Address context) const;

 private:
  struct Known {
    GroupObject object;
    int first_worker_tid = 0;  // Addresses and pthread ids are reused.
    std::deque<Operation> recent;
    std::vector<Operation> recorded;  // From the Flight Recorder, when `recorded_at` had been issued.
    int64_t recorded_at = 0;
    int issuer_tid = 0;
    const LocalGroup* local = nullptr;
  };

  std::vector<const ThreadView*> FindGroups(ProcessView& process, Rtti& rtti);
  void AddHistory(ProcessView& process, Rtti& rtti);
  void AddGroup(Scene& scene, ProcessView& process, Rtti& rtti, Known& known);
  void AddFromStacks(Scene& scene, ProcessView& process, const std::vector<const ThreadView*>& workers);

  std::map<Address, Known> known_;
  std::vector<Pending> pending_;
};

}  // namespace torchbpf::gloo

// The last inspection of a job, indexed, and weighed against the inspection before it. Threads are known by their index
// in it.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "analysis/expectation.h"
#include "analysis/groups.h"
#include "base/id_map.h"
#include "snapshot/rank_index.h"
#include "torchbpf/finding.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

class InspectionIndex {
 public:
  InspectionIndex(const LinkedInspection& linked_before, const LinkedInspection& linked_now, Nanos threshold);

  const Inspection& inspection() const { return now_; }
  // Only the threads and the devices of the inspection before have to outlive the constructor.
  const std::vector<Device>& devices_before() const { return before_.devices; }
  Nanos threshold() const { return threshold_; }
  int size() const { return static_cast<int>(now_.threads.size()); }
  const Thread& thread(int index) const { return now_.threads[index]; }
  const Process* FindProcess(int pid) const { return processes_.Get(pid); }
  const Device* FindDevice(int pid) const { return devices_.Get(pid); }
  std::optional<int> RankOf(int pid) const { return rank_of_pid_.Get(pid); }
  // Whether processes of several jobs that work together go by this number.
  bool RankIsShared(int rank) const { return shared_ranks_.contains(rank); }
  int PidOfRank(const StoreId& job, int rank) const { return ranks_.PidOf(job, rank); }  // 0 if it has none.
  int FindThread(int tid) const;                                                         // -1 if there is none.

  std::vector<int> ThreadsWhere(const std::function<bool(int index)>& test) const;

  bool IsLasting(Nanos age) const { return torchbpf::IsLasting(age, threshold_); }

  // Null unless the thread waits.
  const Resource* Awaited(int index) const;
  // For a thread that waits: the resource that it shares with all who wait for the same, and that one's parties.
  int ResourceOf(int index) const { return shared_[thread(index).wait->resource]; }
  const std::vector<Party>& PartiesOf(int index) const { return now_.resources[ResourceOf(index)].parties; }

  bool WaitsInGroup(int index) const { return Awaited(index) != nullptr && Awaited(index)->in_group; }
  // For a thread that waits: whether one of the parties is not watched.
  bool AwaitsOutside(int index) const;

  // These four are false or kNever for a thread that does not wait.
  bool Expects(int index, Expectation what) const {
    return thread(index).wait && facts_[index].meaning.expectation == what;
  }
  bool AwaitsAnswer(int index) const {
    return Expects(index, Expectation::kOwed) || Expects(index, Expectation::kReply);
  }
  bool IsIdle(int index) const { return facts_[index].meaning.idle; }
  Wakeup WakeupOf(int index) const { return facts_[index].meaning.wakeup; }
  // For a wait that only the graph shows to be one for work.
  void Excuse(int index) { facts_[index].meaning = {Expectation::kWork, WakeupOf(index), true}; }

  // " on node2" where there are several hosts, and otherwise nothing.
  std::string OnHost(int pid) const;
  SharedString HostOf(int pid) const;

  // Both inspections found the thread waiting for the same resource.
  bool SeenTwice(int index) const { return facts_[index].seen_twice; }
  // And it was one unbroken wait, with the same parties.
  bool Confirmed(int index) const { return facts_[index].confirmed; }

  // For a confirmed wait in a group. Otherwise null.
  const OperationStatus* StatusOf(int index) const { return facts_[index].status; }

  // For a thread that waits: for how long it has, without the resource serving anyone.
  Nanos AgeOfWait(int index) const;
  // The same, but 0 unless confirmed.
  Nanos Waited(int index) const { return Confirmed(index) ? AgeOfWait(index) : 0; }
  // For how long it has been in its task. 0 unless both inspections found it there.
  Nanos InTask(int index) const;

  // For how long it has shown no sign of progress.
  Nanos Quiet(int index) const;
  // What has shown within the threshold that its work gets somewhere. Empty if nothing has.
  Advice ResultOf(int index) const;
  // All that is known of it is a dump, which has no ids, no state and no ages.
  bool FromDump(int index) const;
  // Whether it was seen to make progress within the threshold.
  bool Moves(int index) const;
  // Whether the process is a rank of a world in which a collective was issued between the two inspections.
  bool RanksMove(int pid) const { return in_moving_world_.contains(pid); }
  bool RunsUserCode(int index) const;
  bool IsMain(int index) const { return thread(index).tid == thread(index).pid; }
  // A background thread that mostly sleeps, as a heartbeat, a monitor or a watchdog does.
  bool IsTimer(int index) const;
  // Whether the process has a thread at work that could end a wait in some way that a search of its code has missed.
  bool CouldSurprise(int pid) const;

  bool DescendsFrom(int pid, int ancestor) const;
  std::span<const int> ChildrenOf(int pid) const { return children_.Get(pid); }
  std::span<const int> ThreadsOf(int pid) const { return by_pid_.Get(pid); }
  // Those that could release something on behalf of the whole process: all but its idle library threads.
  std::vector<int> WorkingThreadsOf(int pid) const;

  // The thread itself, or for a watchdog the main thread on whose behalf it waits.
  int OnBehalfOf(int index) const;

  // What the thread and its process's descendants did between the two inspections.
  Activity ActivityOf(int index) const;

 private:
  struct Facts {
    const Thread* earlier = nullptr;
    bool seen_twice = false;
    bool confirmed = false;
    const OperationStatus* status = nullptr;
    WaitMeaning meaning;
  };

  void IndexRanks();
  void CompareWaits(const LinkedInspection& linked_before, const LinkedInspection& linked_now);

  const Inspection& before_;
  const Inspection& now_;
  const std::vector<int>& shared_;
  Nanos threshold_;
  Nanos elapsed_;
  std::vector<Facts> facts_;
  IdMap<int> by_tid_;
  IdMap<absl::InlinedVector<int, 4>> by_pid_;
  IdMap<const Process*> processes_;
  IdMap<const Device*> devices_;
  IdMap<absl::InlinedVector<int, 4>> children_;
  IdMap<std::optional<int>> rank_of_pid_;
  absl::flat_hash_set<int> shared_ranks_;
  absl::flat_hash_set<int> in_moving_world_;
  RankIndex ranks_;
};

}  // namespace torchbpf

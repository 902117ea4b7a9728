#include "analysis/stall_starts.h"

#include <algorithm>

#include "base/paths.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

bool IsOwedTooLong(const InspectionIndex& job, int index) {
  return job.Expects(index, Expectation::kOwed) && job.Waited(index) >= job.threshold();
}

// The library or program whose code has made the thread's present call.
absl::string_view CallerOfLibc(const Thread& thread) {
  if (!thread.stack) return "";
  const auto caller = std::ranges::find_if_not(*thread.stack, IsLibcPath, &Frame::module);
  return caller != thread.stack->end() ? absl::string_view(caller->module) : "";
}

class StallStarts {
 public:
  StallStarts(const JobGraph& graph, const std::vector<bool>& explained)
      : graph_(graph), job_(graph.job()), explained_(explained) {}

  std::vector<int> Find() const {
    const std::vector<bool> chain_moves =
        ReachableSet(Reversed(graph_.chains()), job_.ThreadsWhere([&](int index) { return EndsChainAtWork(index); }));
    const std::vector<bool> any_moves = BehindServing();
    const std::vector<bool> demanded = graph_.Demanded({});
    std::vector<int> starts = job_.ThreadsWhere([&](int index) {
      if (explained_[index] || !IsOverdue(job_, index) || (!demanded[index] && IsBackground(index))) return false;
      const Boxed<Task>& task = job_.thread(index).task;
      if (IsOwedTooLong(job_, index) || !task->excused_by_progress) return true;
      return !chain_moves[index] && !AwaitsConfirmation(index) &&
             !(IsRequest(job_.thread(index)) && MayYetBeAnswered(index, any_moves));
    });
    std::ranges::copy(ByTheirProviders(starts), std::back_inserter(starts));
    return starts;
  }

 private:
  // An interpreter that frees its objects is in none of the user's code, and shows no sign but that it runs.
  bool EndsChainAtWork(int index) const {
    const bool frees = job_.thread(index).busy && !job_.RunsUserCode(index);
    return !explained_[index] && graph_.chains()[index].empty() && (job_.Quiet(index) < job_.threshold() || frees);
  }

  // The main work of its process goes on beside it, as training does beside a save, and is not what holds it up.
  bool IsBackground(int index) const {
    const Thread& thread = job_.thread(index);
    const int main = job_.FindThread(thread.pid);
    if (main < 0 || main == index || thread.runs_on != 0 || thread.task || job_.OnBehalfOf(index) != index) {
      return false;
    }
    return job_.RunsUserCode(main) && job_.Moves(main) && std::ranges::count(graph_.ProvidersOf(index), main) == 0;
  }

  // The thread of an event loop seems to move whenever it is caught answering a health check. Its tasks show real work.
  std::vector<bool> BehindServing() const {
    absl::flat_hash_set<int> loops;
    for (const Thread& thread : job_.inspection().threads) loops.insert(thread.runs_on);
    return graph_.LeadTo([&](int index) {
      return job_.Moves(index) && (job_.thread(index).busy || !loops.contains(job_.thread(index).tid));
    });
  }

  // A request may be queued behind others, and a long poll answers when its time is up.
  bool MayYetBeAnswered(int index, const std::vector<bool>& any_moves) const {
    const Thread& thread = job_.thread(index);
    if (!thread.wait) return false;
    if (thread.runs_on == 0 && job_.WakeupOf(index) != Wakeup::kNever && !job_.AwaitsAnswer(index) &&
        job_.Awaited(index)->kind != WaitKind::kSleep && !thread.loops) {
      return true;
    }
    const bool unfollowed = job_.AwaitsOutside(index) || job_.PartiesOf(index).empty();
    return any_moves[index] || (unfollowed && !job_.AwaitsAnswer(index) && any_moves[graph_.NodeOfProcess(thread.pid)]);
  }

  // Whom the thread waits for is known, but one inspection is too few to follow the chain there.
  bool AwaitsConfirmation(int index) const {
    const Resource* resource = job_.Awaited(index);
    return resource != nullptr && !resource->parties.empty() && job_.WakeupOf(index) == Wakeup::kNever &&
           !job_.Confirmed(index);
  }

  // Nothing that is alive could end the wait.
  bool IsUnprovided(int index) const {
    return job_.Awaited(index)->searched && job_.PartiesOf(index).empty() && job_.WakeupOf(index) != Wakeup::kPoll &&
           !job_.CouldSurprise(job_.thread(index).pid);
  }

  // Nothing can be seen of the work behind such a reply.
  bool AwaitsStranger(int index) const {
    return job_.Expects(index, Expectation::kReply) &&
           (job_.Awaited(index)->evidence == Evidence::kGuess || job_.AwaitsOutside(index));
  }

  // The server is watched too, and has a request in hand. If that stays unanswered, its handler is the one to name.
  bool AwaitsHandler(int index) const {
    return job_.Awaited(index)->kind == WaitKind::kSocketRead && job_.Awaited(index)->evidence == Evidence::kGuess &&
           std::ranges::any_of(job_.PartiesOf(index), [&](const Party& party) {
             return std::ranges::any_of(job_.ThreadsOf(party.pid), [&](int other) {
               return IsRequest(job_.thread(other)) && job_.InTask(other) > 0;
             });
           });
  }

  // Whether the thread gets nowhere, and is not waiting for new work either: it is stopped, spins, keeps polling, or is
  // in a wait that leads to no one. A long sleep is a wait for a timer, and so for new work.
  bool IsStuck(int index) const {
    const Thread& thread = job_.thread(index);
    if (job_.Quiet(index) < job_.threshold()) return false;
    if (thread.state >= ThreadState::kStopped) return true;
    if (!job_.RunsUserCode(index)) return IsInDeadEnd(index);
    if (!thread.wait || job_.Awaited(index)->kind == WaitKind::kGil) return true;
    if (graph_.LeadsToInput(index) || graph_.LeadsToInput(graph_.NodeOfProcess(thread.pid))) return false;
    if (job_.Awaited(index)->kind == WaitKind::kFilePoll) return true;
    if (job_.Awaited(index)->kind == WaitKind::kSleep) {
      return job_.WakeupOf(index) == Wakeup::kPoll && (thread.loops || !job_.IsLasting(thread.wait->age_ns));
    }
    return IsInDeadEnd(index);
  }

  // It is in a wait that will not time out, that leads to no one, and that is not known to be for new work.
  bool IsInDeadEnd(int index) const {
    return job_.Expects(index, Expectation::kUnknown) && job_.WakeupOf(index) == Wakeup::kNever &&
           !job_.AwaitsOutside(index) && graph_.chains()[index].empty() && !graph_.LeadsToInput(index) &&
           !graph_.LeadsToInput(graph_.NodeOfProcess(job_.thread(index).pid));
  }

  // Nothing is known of a main thread's wait although its stack was read, and no other thread of its process is at work
  // on it.
  bool IsHeldByUnknownWait(int index) const {
    const auto may_end_it = [&](int other) {
      if (!job_.IsTimer(other)) return job_.thread(other).busy || job_.Quiet(other) < job_.threshold();
      return (job_.Moves(other) && job_.RunsUserCode(other)) ||
             (job_.Awaited(other)->kind == WaitKind::kSleep &&
              CallerOfLibc(job_.thread(other)) == CallerOfLibc(job_.thread(index)));
    };
    return job_.IsMain(index) && job_.thread(index).whole_stack && job_.RunsUserCode(index) && IsInDeadEnd(index) &&
           job_.PartiesOf(index).empty() && std::ranges::none_of(job_.ThreadsOf(job_.thread(index).pid), may_end_it);
  }

  // The waiter has filled a queue for the provider, whose sleep is therefore no wait for new work.
  bool SleepsOnWork(int index, int provider) const {
    return job_.Awaited(index)->kind.IsOneOf({WaitKind::kQueuePut, WaitKind::kQueueJoin}) &&
           job_.Awaited(provider) != nullptr &&
           job_.Awaited(provider)->kind.IsOneOf({WaitKind::kSleep, WaitKind::kFilePoll}) &&
           job_.Quiet(provider) >= job_.threshold();
  }

  // A thread that waits or polls may do so for any other of its process, though not for a mere timer if a search of the
  // code has found it.
  bool MayAwaitSibling(int index, bool searched) const {
    const Thread& thread = job_.thread(index);
    return thread.wait && !thread.busy && std::ranges::any_of(job_.ThreadsOf(thread.pid), [&](int other) {
             return job_.IsTimer(other) ? !searched && job_.Moves(other) && job_.RunsUserCode(other)
                                        : job_.thread(other).busy && !job_.thread(other).wait;
           });
  }

  // A launcher waits for whatever its job does, and a worker for whatever its parent or its siblings care to send.
  bool AwaitsStuckThreads(int index, const std::vector<bool>& behind_work) const {
    if (!job_.RunsUserCode(index)) return false;
    const int own = job_.thread(index).pid;
    const std::vector<int> providers = graph_.ProvidersOf(index);
    return !providers.empty() && std::ranges::all_of(providers, [&](int provider) {
      const int pid = job_.thread(provider).pid;
      const bool works_for_it =
          pid == own || (job_.IsIdle(index) ? job_.DescendsFrom(pid, own) : !job_.DescendsFrom(own, pid));
      return works_for_it && (IsStuck(provider) || SleepsOnWork(index, provider)) &&
             !behind_work[graph_.NodeOfProcess(pid)] && !MayAwaitSibling(provider, job_.Awaited(index)->searched);
    });
  }

  // Those who could reply wait for requests from elsewhere too, so the waiter may just be listening to them. That is
  // no excuse if something was seen to be amiss with this connection.
  bool AwaitsServers(int index) const {
    if (!job_.Awaited(index)->advice.empty()) return false;
    const std::vector<int> providers = graph_.ProvidersOf(index);
    return !providers.empty() && std::ranges::all_of(providers, [&](int provider) {
      const Resource* own = job_.Awaited(provider);
      const bool sleeps_long =
          own != nullptr && own->kind == WaitKind::kSleep && job_.WakeupOf(provider) != Wakeup::kPoll;
      return graph_.LeadsToInput(provider) && !sleeps_long;
    });
  }

  // The waits that are a stall only by what lies behind them, and only if someone depends on them.
  std::vector<int> ByTheirProviders(const std::vector<int>& sure) const {
    const std::vector<bool> demanded = graph_.Demanded(sure);
    const auto is_open = [&](int index) {
      return !explained_[index] && demanded[index] && job_.Confirmed(index) && job_.Waited(index) >= job_.threshold() &&
             !IsOwedTooLong(job_, index);
    };
    // One root cause is one finding, and those behind it become its waiters anyway.
    const std::vector<bool> behind_cause =
        graph_.LeadTo([&](int index) { return explained_[index] || std::ranges::binary_search(sure, index); });
    const std::vector<bool> behind_work = graph_.LeadTo([&](int index) {
      return job_.Quiet(index) < job_.threshold() && !(is_open(index) && job_.Expects(index, Expectation::kReply));
    });
    return job_.ThreadsWhere([&](int index) {
      if (!is_open(index)) return false;
      if (behind_cause[index] || AwaitsHandler(index)) return false;
      if (AwaitsStranger(index)) return true;
      if (job_.Expects(index, Expectation::kReply)) {
        // A rule that names no provider leaves it to any thread of the process.
        const bool unnamed = job_.Awaited(index)->kind == WaitKind::kCustom && job_.PartiesOf(index).empty();
        return !behind_work[unnamed ? graph_.NodeOfProcess(job_.thread(index).pid) : index] && !AwaitsServers(index);
      }
      return IsUnprovided(index) ||
             (!behind_work[index] && (IsHeldByUnknownWait(index) || AwaitsStuckThreads(index, behind_work)));
    });
  }

  const JobGraph& graph_;
  const InspectionIndex& job_;
  const std::vector<bool>& explained_;
};

}  // namespace

bool IsOverdue(const InspectionIndex& job, int index) {
  return IsOwedTooLong(job, index) || job.InTask(index) >= job.threshold();
}

std::vector<int> FindStallStarts(const JobGraph& graph, const std::vector<bool>& explained) {
  return StallStarts(graph, explained).Find();
}

}  // namespace torchbpf

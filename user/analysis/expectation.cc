#include "analysis/expectation.h"

#include <algorithm>

#include "analysis/job_graph.h"

namespace torchbpf {
namespace {

// Such as for a key that is set only to abort the job.
bool WatchesStoreInBackground(const InspectionIndex& job, int index) {
  const Resource& resource = *job.Awaited(index);
  if (resource.kind != WaitKind::kStore || resource.in_group || resource.belief || job.IsMain(index)) return false;
  const int main = job.FindThread(job.thread(index).pid);
  return main >= 0 && job.RunsUserCode(main);
}

Expectation ExpectationOf(const InspectionIndex& job, int index) {
  const Wait& wait = *job.thread(index).wait;
  if (wait.must_end) return WatchesStoreInBackground(job, index) ? Expectation::kReply : Expectation::kOwed;
  if (wait.request) return Expectation::kReply;
  return wait.idle ? Expectation::kWork : Expectation::kUnknown;
}

}  // namespace

bool IsRequest(const Thread& thread) { return thread.task && thread.task->kind == "request"; }

WaitMeaning ClassifyWait(const InspectionIndex& job, int index) {
  const Wait& wait = *job.thread(index).wait;
  const Wakeup wakeup = wait.polls ? Wakeup::kPoll : wait.timed ? Wakeup::kTimeout : Wakeup::kNever;
  return {ExpectationOf(job, index), wakeup, wait.idle && !job.thread(index).task};
}

// A broadcast's root is not always known. It is then taken to be the one rank that has not come.
bool OnlyReceives(const InspectionIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  if (resource == nullptr || !resource->in_group) return false;
  const Operation& operation = resource->in_group->operation;
  if (!operation.kind.IsOneOf({CollectiveKind::kBroadcast, CollectiveKind::kScatter})) {
    return operation.kind == CollectiveKind::kRecv;
  }
  const std::vector<Party>& parties = job.PartiesOf(index);
  return parties.size() == 1 && operation.root != resource->in_group->rank &&
         (!operation.root || !parties[0].rank || operation.root == parties[0].rank);
}

// A prompt is no request: other ranks must not wait behind one.
bool AwaitsRequests(const JobGraph& graph, int index) {
  const InspectionIndex& job = graph.job();
  const Resource* resource = job.Awaited(index);
  if (resource == nullptr || !graph.LeadsToInput(index) || resource->kind == WaitKind::kPrompt) return false;
  return job.IsIdle(index) || resource->kind == WaitKind::kJoin || OnlyReceives(job, index);
}

std::vector<int> FollowersOfIdleLeaders(const JobGraph& graph) {
  const InspectionIndex& job = graph.job();
  const auto leads_idly = [&](const Party& party) {
    const int leader = party.kind == Party::Kind::kThread ? job.FindThread(party.tid) : -1;
    return leader >= 0 && AwaitsRequests(graph, leader);
  };
  return job.ThreadsWhere([&](int index) {
    return OnlyReceives(job, index) && !job.PartiesOf(index).empty() &&
           std::ranges::all_of(job.PartiesOf(index), leads_idly);
  });
}

}  // namespace torchbpf

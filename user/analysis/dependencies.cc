#include "analysis/dependencies.h"

#include <algorithm>

namespace torchbpf {
namespace {

bool TakesInput(const LookIndex& job, int index) {
  const Thread& thread = job.thread(index);
  const Resource* resource = job.Awaited(index);
  if (resource == nullptr || !thread.wait->idle || thread.wait->request) return false;
  // Gloo's threads listen too, and no work comes that way.
  const bool native_helper =
      thread.library_thread && (!thread.stack || std::ranges::none_of(*thread.stack, &Frame::python));
  if (resource->listens || resource->kind == WaitKind::kAccept) return !native_helper || !job.RankOf(thread.pid);
  using enum WaitKind;
  return !thread.library_thread && resource->kind.IsOneOf({kPrompt, kDeviceRead, kPipeRead, kSocketRead}) &&
         std::ranges::count(resource->parties, Party::Kind::kOutside, &Party::kind) > 0;
}

// A broadcast's root is not always known. It is then taken to be the one rank that has not come.
bool Receives(const LookIndex& job, int index) {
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

bool WatchesStoreInBackground(const LookIndex& job, int index) {
  const Resource* resource = job.Awaited(index);
  if (resource == nullptr || resource->kind != WaitKind::kStore || resource->in_group || resource->belief ||
      job.IsMain(index)) {
    return false;
  }
  const int main = job.FindThread(job.thread(index).pid);
  return main >= 0 && job.thread(main).stack && std::ranges::any_of(*job.thread(main).stack, &Frame::user);
}

}  // namespace

Dependencies::Dependencies(const LookIndex& job)
    : job_(job), needs_(job.size() + job.look().resources.size() + job.look().processes.size()) {
  for (int index = 0; index < job.size(); ++index) AddThread(index);
  for (const Process& process : job.look().processes) AddProcess(process);
  needed_by_ = Reversed(needs_);
  const std::vector<bool> to_input = LeadToInput();
  const std::vector<bool> demanded = Demanded({});
  standing_.resize(job.size());
  for (int index = 0; index < job.size(); ++index) {
    standing_[index] = FollowsIdleLeader(index, to_input) || (WatchesStoreInBackground(job, index) && !demanded[index]);
  }
}

bool Dependencies::FollowsIdleLeader(int index, const std::vector<bool>& to_input) const {
  if (!Receives(job_, index) || job_.PartiesOf(index).empty()) return false;
  const auto idles = [&](int leader) {
    const std::optional<Wait>& wait = job_.thread(leader).wait;
    return wait && (wait->idle || job_.Awaited(leader)->kind == WaitKind::kJoin) &&
           job_.Awaited(leader)->kind != WaitKind::kPrompt;
  };
  return std::ranges::all_of(job_.PartiesOf(index), [&](const Party& party) {
    const int leader = party.kind == Party::Kind::kThread ? job_.FindThread(party.tid) : -1;
    return leader >= 0 && to_input[leader] && (idles(leader) || Receives(job_, leader));
  });
}

int Dependencies::NodeOfProcess(int pid) const {
  const Process* process = job_.FindProcess(pid);
  return process != nullptr
             ? static_cast<int>(job_.size() + job_.look().resources.size() + (process - job_.look().processes.data()))
             : -1;
}

void Dependencies::AddThread(int index) {
  const Thread& thread = job_.thread(index);
  if (!thread.wait) return;
  const int resource = job_.size() + job_.ResourceOf(index);
  needs_[index] = {resource};
  if (needs_[resource].empty()) {
    for (const Party& party : job_.PartiesOf(index)) {
      const int node = party.kind == Party::Kind::kThread    ? job_.FindThread(party.tid)
                       : party.kind == Party::Kind::kProcess ? NodeOfProcess(party.pid)
                                                             : -1;
      if (node >= 0) needs_[resource].push_back(node);
    }
  }
  // A main thread that rests has left the work to the others.
  const bool rests = job_.IsMain(index) && !thread.wait->must_end && !thread.wait->request;
  if (rests && NodeOfProcess(thread.pid) >= 0) needs_[index].push_back(NodeOfProcess(thread.pid));
}

void Dependencies::AddProcess(const Process& process) {
  std::vector<int>& needs = needs_[NodeOfProcess(process.pid)];
  std::ranges::copy_if(job_.WorkingThreadsOf(process.pid), std::back_inserter(needs),
                       [&](int index) { return !job_.IsTimer(index); });
  for (const int child : job_.ChildrenOf(process.pid)) needs.push_back(NodeOfProcess(child));
}

std::vector<int> Dependencies::ThreadsWhere(const std::function<bool(int index)>& test) const {
  std::vector<int> threads;
  for (int index = 0; index < job_.size(); ++index) {
    if (test(index)) threads.push_back(index);
  }
  return threads;
}

std::vector<bool> Dependencies::Reaching(const std::vector<int>& nodes) const {
  std::vector<bool> reaches(needs_.size());
  for (const int node : Reachable(needed_by_, nodes, std::vector<bool>(needs_.size(), true))) reaches[node] = true;
  return reaches;
}

std::vector<bool> Dependencies::LeadTo(const std::function<bool(int index)>& test) const {
  return Reaching(ThreadsWhere(test));
}

std::vector<bool> Dependencies::LeadToInput() const {
  std::vector<int> nodes = ThreadsWhere([&](int index) { return TakesInput(job_, index); });
  // A library's listener is no working thread, but it serves its process all the same.
  for (const int index : std::vector(nodes)) {
    if (const int process = NodeOfProcess(job_.thread(index).pid); process >= 0) nodes.push_back(process);
  }
  for (const Process& process : job_.look().processes) {
    if (process.listening && !job_.RankOf(process.pid)) nodes.push_back(NodeOfProcess(process.pid));
  }
  return Reaching(nodes);
}

std::vector<int> Dependencies::Foreground() const {
  std::vector<int> processes;
  processes.reserve(job_.look().processes.size());
  for (const Process& process : job_.look().processes) processes.push_back(NodeOfProcess(process.pid));
  std::vector<int> nodes = Reachable(needs_, processes, std::vector<bool>(needs_.size(), true));
  std::erase_if(nodes, [&](int node) { return node >= job_.size(); });
  return nodes;
}

std::vector<bool> Dependencies::Demanded(std::vector<int> from) const {
  std::ranges::copy(ThreadsWhere([&](int index) { return job_.IsMain(index); }), std::back_inserter(from));
  std::vector<bool> demanded(needs_.size());
  for (const int index : from) demanded[index] = true;
  for (size_t i = 0; i < from.size(); ++i) {  // NOLINT(modernize-loop-convert): it grows.
    const int node = from[i];
    const bool is_thread = node < job_.size();
    if (is_thread && (!job_.thread(node).wait || 2 * job_.Waited(node) < job_.threshold())) continue;
    for (const int next : needs_[node]) {
      // Not through a whole process: its main thread counts anyway, and its others may have nothing to do with it.
      if (demanded[next] || next >= job_.size() + std::ssize(job_.look().resources)) continue;
      demanded[next] = true;
      from.push_back(next);
    }
  }
  return demanded;
}

}  // namespace torchbpf

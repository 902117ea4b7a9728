// Who needs whom. Deadlocks, stalls, waiters and progress are all queries on this one graph.
//
// A thread needs the resource that it waits for, a resource needs its parties, and a process needs any of its threads.
// A thread's node is its index in the InspectionIndex. The other nodes are resources, processes, parties that are gone,
// and one for all that is not watched.
#pragma once

#include <functional>
#include <limits>
#include <map>
#include <vector>

#include "analysis/cause.h"
#include "analysis/inspection_index.h"
#include "analysis/wait_graph.h"

namespace torchbpf {

// Each includes those before it.
enum class Strength {
  kLoose,  // Enough to excuse a wait: a wait that one inspection has shown, or work that may have been left to others.
  kPossible,  // A wait that both inspections have shown, or a party that could end one.
  kLikely,    // Enough to pass the blame on: an unbroken wait, or a party that is expected to end one.
  kCertain,   // An unbroken wait that only its known parties can end, so a cycle through it needs no threshold.
};

struct Edge {
  int to = 0;
  Strength strength = Strength::kPossible;
  Nanos age = std::numeric_limits<Nanos>::max();  // Only a thread's wait has one.
};

class JobGraph {
 public:
  using ThreadTest = std::function<bool(int index)>;

  explicit JobGraph(const InspectionIndex& job);

  const InspectionIndex& job() const { return job_; }
  int size() const { return static_cast<int>(edges_.size()); }
  bool IsThread(int node) const { return node < job_.size(); }
  int NodeAwaitedBy(int index) const { return job_.size() + job_.ResourceOf(index); }
  int NodeOfProcess(int pid) const;  // For one that is not watched, the node of all such.
  const Party* GoneAt(int node) const { return gone_.contains(node) ? &gone_.at(node) : nullptr; }
  const std::vector<WaitGraph::Kind>& kinds() const { return kinds_; }

  Edges Select(const std::function<bool(int from, const Edge& edge)>& keep) const;

  // The edges along which blame passes: those that are likely and lasting. So a holder that keeps making short waits
  // of its own is the end of its chain.
  const Edges& chains() const { return chains_; }
  // The threads that the chain of this one goes on to.
  std::vector<int> ProvidersOf(int index) const;

  // For each node: whether it leads by edges of any strength to a thread that passes the test, or is one.
  std::vector<bool> LeadTo(const ThreadTest& test) const;
  // The nearest thread whose work gets somewhere, among this one and those that its own wait may be for. Or -1.
  int WorkerBehind(int index) const;
  // For each node: whether there is such a thread.
  std::vector<bool> BehindWork() const;
  // Whether new work could reach the node, or one that it leads to, from a socket or a terminal.
  bool LeadsToInput(int node) const { return to_input_[node]; }

  // The main threads, those that work for their processes, and all that these lead to. No heartbeats or monitors.
  std::vector<int> Foreground() const;
  // The main threads, those of `from`, and all that a lasting wait of one of them could be for.
  std::vector<bool> Demanded(std::vector<int> from) const;

  // Adds all who are held up by the cause's threads to its waiters, and takes the culprits out of them.
  void AddWaiters(Cause& cause) const;

 private:
  bool IsResource(int node) const { return node >= job_.size() && node < first_process_; }
  bool IsProcess(int node) const { return node >= first_process_ && node < outside_; }
  int NodeOf(const Party& party);
  int ThreadAt(int node) const;
  void AddProcess(const Process& process);
  void AddResource(int index, const std::vector<int>& waiters);
  std::vector<int> LikelyAmong(std::vector<int> nodes, const Resource& resource, const std::vector<int>& waiters) const;
  std::vector<int> InputNodes() const;
  Edges Awaits() const;
  std::vector<int> LaterRanks(const Cause& cause) const;

  const InspectionIndex& job_;
  int first_process_;
  int outside_;
  std::vector<absl::InlinedVector<Edge, 1>> edges_;
  std::vector<WaitGraph::Kind> kinds_;
  std::vector<int> representatives_;  // For each process, the thread that stands for it, or -1.
  std::map<std::tuple<int, int, std::optional<int>>, int> node_of_gone_;
  std::map<int, Party> gone_;
  Edges waiters_in_group_;
  Edges chains_;
  Edges needs_;  // The edges of any strength.
  Edges needed_by_;
  Edges held_by_;  // Those from a wait that both inspections have shown to its likely parties.
  Edges holds_up_;
  std::vector<bool> to_input_;
};

}  // namespace torchbpf

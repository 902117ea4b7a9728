// What a backend's module tells this one: a process's own view of each of its groups.
#pragma once

#include <list>
#include <string>
#include <vector>

#include "runtimes/runtime.h"

namespace torchbpf {

// A Member in the making.
struct LocalMember {
  int rank = 0;
  int64_t issued = 0;
  int issuer_tid = 0;
  std::vector<Operation> pending;
  std::vector<Operation> recent;
  std::vector<Tally> launches;
  bool completion_unknown = false;
};

struct LocalGroup {
  std::string name;
  std::string backend;
  std::string store;  // From StoreKey or ReadStore. Empty if unknown.
  int rank = 0;       // In the group, as the roots and peers in `member` are.
  int size = 0;
  bool from_launcher = false;  // The backend could not read the three above, so the launcher's settings stand in.
  bool exact = true;
  bool joining = false;
  bool on_device = false;
  bool uncounted = false;
  bool connected = true;   // False until its first operation, where the backend connects only then.
  bool one_host = false;   // The backend says that all its ranks are on this host.
  bool anonymous = false;  // A bare communicator. Its name is the same on all its ranks, and tells no more.
  bool guessed = false;    // Those of its `ranks` that are not here.
  LocalMember member;
  std::vector<int> ranks;  // Global, by rank in the group. Filled in later where the backend does not know.
  int index = -1;          // In Scene::groups, once it has been matched with the other ranks' views.
};

// A backend's Prepare adds to this. It is emptied before each look.
struct LocalGroups {
  std::list<LocalGroup> groups;
  Nanos time = 0;

  static std::list<LocalGroup>& Of(const Scene& scene, ProcessView& process);
};

// Nothing if the group could not be matched.
std::optional<SeenWait> WaitInGroup(const ThreadView& thread, const LocalGroup& group, Operation operation);

// `operation` with its root and peer as global ranks.
Operation WithGlobalRanks(Operation operation, const LocalGroup& group);

}  // namespace torchbpf

#include "analysis/providers.h"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "snapshot/subset.h"

namespace torchbpf {
namespace {

// Many waiters may each need what many threads provide. These bound the links that one user's keys make.
constexpr size_t kLinksOfAUser = 65536;
constexpr size_t kLinksOfAThread = 16;

struct ServerKind {
  const char* prefix;
  const char* queued;  // Continues Resource::what.
  const char* basis;
  const char* advice;
};

// Where a wait has several, it is told as the first.
constexpr auto kServerKinds = std::to_array<ServerKind>({
    {"actor:", ", which is queued at a busy actor", "the actor's id in the object's", "ray_actor_called_back"},
    {"pool:", ", which is queued behind other calls", "the callee's threads that are in other calls",
     "rpc_pool_exhausted"},
    {"async_actor:", "", "the actor's id in the object's", ""},
});

// The size of kServerKinds for a key that names no server.
size_t ServerKindOf(const Key& key) {
  const auto fits = [&](const ServerKind& kind) { return absl::StartsWith(key.name, kind.prefix); };
  return std::ranges::find_if(kServerKinds, fits) - kServerKinds.begin();
}

class ProviderJoin {
 public:
  explicit ProviderJoin(Inspection& inspection) : inspection_(inspection), waiters_(inspection.resources.size()) {
    int job = 0;
    for (const std::vector<const Process*>& processes : JobsIn(inspection)) {
      ++job;
      for (const Process* process : processes) scopes_[process->pid] = {process->uid, job};
    }
    for (Thread& thread : inspection.threads) {
      const Scope scope = scopes_[thread.pid];
      links_left_.try_emplace(scope.user, kLinksOfAUser).first->second += kLinksOfAThread;
      if (thread.wait) waiters_[thread.wait->resource].push_back(&thread);
      for (const Provision& provision : thread.provides) {
        const Key& key = provision.key;
        providers_[{scope.user, scope.job, key.name}].push_back({&thread, provision.evidence});
        if (key.on_any_host) providers_[{scope.user, kAnyJob, key.name}].push_back({&thread, provision.evidence});
      }
    }
  }

  void Run() {
    std::set<std::pair<std::string, int>> followed;  // By host and pid, as gaps are.
    std::set<std::pair<std::string, int>> unfollowed;
    for (int index = 0; index < std::ssize(inspection_.resources); ++index) {
      const Resource& resource = inspection_.resources[index];
      const bool joined = !resource.needs.empty() && !waiters_[index].empty() && Join(index);
      if (resource.kind != WaitKind::kRemoteCall) continue;
      for (Thread* waiter : waiters_[index]) {
        // Capture makes no request of a call whose callee it has not seen.
        if (waiter->wait->request) continue;
        if (joined) {
          waiter->wait->request = true;
          waiter->wait->idle = waiter->library_thread;
          followed.insert(PlaceOf(*waiter));
        } else if (!waiter->library_thread && !waiter->wait->idle) {
          unfollowed.insert(PlaceOf(*waiter));
        }
      }
    }
    std::erase_if(inspection_.gaps, [&](const Gap& gap) {
      const std::pair place(gap.host, gap.pid);
      return gap.code == GapCode::kRemoteCallUnseen && followed.contains(place) && !unfollowed.contains(place);
    });
    std::ranges::move(cut_short_, std::back_inserter(inspection_.gaps));
  }

 private:
  using User = std::optional<uint32_t>;
  using ScopedKey = std::tuple<User, int, absl::string_view>;

  static constexpr int kAnyJob = 0;

  struct Scope {
    User user;
    int job = -1;
  };

  struct Provider {
    const Thread* thread;
    Evidence evidence;
  };

  struct Found {
    std::vector<Party> parties;
    Evidence evidence = Evidence::kProven;
    size_t server_kind = kServerKinds.size();
    bool too_many = false;
  };

  std::pair<std::string, int> PlaceOf(const Thread& thread) const {
    const Origins::Source* source = inspection_.SourceOf(thread.pid);
    return {source != nullptr ? source->host : "", inspection_.HostId(thread.pid)};
  }

  Found Find(int index, const Scope& scope, bool servers) {
    Found found;
    absl::flat_hash_set<int> seen;
    size_t& links_left = links_left_[scope.user];
    for (const Key& key : inspection_.resources[index].needs) {
      const size_t kind = ServerKindOf(key);
      // A rule's key is a value of the program's own, which another run of that program may have too.
      const bool ambiguous = absl::StartsWith(key.name, "rule:");
      const bool any_job = key.on_any_host && !(ambiguous && providers_.contains({scope.user, scope.job, key.name}));
      const auto providers = providers_.find({scope.user, any_job ? kAnyJob : scope.job, key.name});
      if (providers == providers_.end() || servers != (kind < kServerKinds.size())) continue;
      if (providers->second.size() > links_left) return {.too_many = true};
      links_left -= providers->second.size();
      for (const auto& [thread, evidence] : providers->second) {
        if (ambiguous && any_job &&
            inspection_.SourceOf(thread->pid) == inspection_.SourceOf(waiters_[index][0]->pid)) {
          continue;
        }
        const bool waits_here = thread->wait && thread->wait->resource == index;
        if (waits_here && !servers && evidence > Evidence::kStrong) continue;
        if (seen.insert(thread->tid).second) found.parties.push_back({Party::Kind::kThread, thread->pid, thread->tid});
        found.evidence = std::max(found.evidence, evidence);
        found.server_kind = std::min(found.server_kind, kind);
      }
    }
    return found;
  }

  // Some of the providers would pass for all, so the wait is left unfollowed.
  void CutShort(int index) {
    inspection_.resources[index].parties = {{.kind = Party::Kind::kOutside}};
    for (Thread* waiter : waiters_[index]) {
      waiter->wait->request = false;
      const auto [host, pid] = PlaceOf(*waiter);
      Gap gap{GapCode::kInspectionCutShort,
              absl::StrCat("too many threads could end a wait of pid ", pid, " for all to be followed"), pid};
      gap.host = host;
      cut_short_.insert(std::move(gap));
    }
  }

  // False if what was captured stands.
  bool Join(int index) {
    const Scope scope = scopes_[waiters_[index][0]->pid];
    // Any of its waiters may have stated the needs.
    const auto is_stranger = [&](const Thread* waiter) { return scopes_[waiter->pid].user != scope.user; };
    if (std::ranges::any_of(waiters_[index], is_stranger)) return false;
    Found found = Find(index, scope, /*servers=*/false);
    if (found.parties.empty() && !found.too_many) found = Find(index, scope, /*servers=*/true);
    if (found.too_many) CutShort(index);
    if (found.parties.empty()) return false;

    Resource& resource = inspection_.resources[index];
    // A process that Subset has left out may provide it too.
    std::ranges::copy_if(resource.parties, std::back_inserter(found.parties),
                         [](const Party& party) { return party.kind == Party::Kind::kOutside && party.pid != 0; });
    resource.parties = std::move(found.parties);
    resource.evidence = found.evidence;
    resource.searched = false;
    if (resource.advice.code != "text") resource.advice = {};
    if (found.server_kind == kServerKinds.size()) return true;
    const ServerKind& kind = kServerKinds.at(found.server_kind);
    resource.what = absl::StrCat(resource.what, kind.queued);
    resource.needs_all = false;
    resource.basis = kind.basis;
    resource.advice = {kind.advice};
    return true;
  }

  Inspection& inspection_;
  absl::flat_hash_map<int, Scope> scopes_;     // By pid.
  std::vector<std::vector<Thread*>> waiters_;  // By resource.
  absl::flat_hash_map<ScopedKey, std::vector<Provider>> providers_;
  std::map<User, size_t> links_left_;
  std::set<Gap> cut_short_;
};

}  // namespace

void JoinProviders(Inspection& inspection) {
  if (std::ranges::any_of(inspection.resources, [](const Resource& resource) { return !resource.needs.empty(); })) {
    ProviderJoin(inspection).Run();
  }
}

}  // namespace torchbpf

#include "runtimes/c10d/rendezvous.h"

#include <sys/syscall.h>

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "base/text.h"
#include "runtimes/c10d/launch.h"
#include "runtimes/c10d/stores.h"
#include "runtimes/ipc/descriptors.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"
#include "target/other_processes.h"

namespace torchbpf {
namespace {

using python::Interpreter;
using python::PyFrame;
using python::PyThread;

constexpr int kUsualRendezvousPort = 29400;
constexpr uint64_t kMaxNodes = 1 << 20;
constexpr size_t kMaxRoutesSize = 1 << 20;

// The program's own use of a store. Nothing says who is to set the key.
std::optional<SeenWait> StoreWait(const ThreadView& thread) {
  const auto waits = [](const NativeFrame& frame) {
    return IsOneOf(frame.function(), {"c10d::TCPStore::doWait", "c10d::TCPStore::wait", "c10d::TCPStore::get",
                                      "c10d::TCPStore::barrier", "c10d::FileStore::wait", "c10d::FileStore::get"});
  };
  if (!thread.blocked() || thread.library_thread || std::ranges::none_of(thread.native.frames, waits)) {
    return std::nullopt;
  }
  SeenWait wait{.resource = {.key = absl::StrCat("store:", thread.tid()),
                             .kind = WaitKind::kStore,
                             .what = "a key to be set in the store",
                             .advice = {"store_key_missing"}},
                .timed = true};
  // A FileStore sleeps only while the key is missing.
  if (thread.facts.syscall == SYS_clock_nanosleep) wait.until_changed = 0;
  return wait;
}

// A store's own server connects to it too.
void AddBelief(const JobView& job, const ProcessView& process, Belief belief, Resource& resource) {
  const auto to_store = [&](const file_record* file) { return file->remote_port == belief.store.port(); };
  belief.unconnected =
      belief.store.port() && std::ranges::none_of(Descriptors::Of(job).ConnectionsOf(process.pid()), to_store);
  if (belief.unconnected) {
    resource.advice = {"store_not_served", {belief.store.Address(), belief.agent ? "node" : "rank"}};
  }
  if (belief.store.kind() == StoreKind::kFile) {
    const Mount mount =
        job.target.MountOf(process.live_tid(), AbsolutePath(job.target, process.live_tid(), belief.store.Address()));
    belief.local_file = !mount.point.empty() && mount.IsLocal();
  }
  resource.belief = std::move(belief);
}

void AddMissingSrun(const Readings& readings, const ProcessView& process, const LocalGroup& group, Resource& resource) {
  const auto has_come = [&](const Rank& rank) {
    return rank.job.MayBe(group.store) && rank.pid != 0 && rank.pid != process.pid();
  };
  if (group.rank != 0 || group.size < 2 || std::ranges::any_of(readings.ranks.ranks, has_come)) return;
  const std::optional<SlurmRequest> request = RequestWithoutSrun(readings.python, process);
  if (!request || request->tasks != group.size) return;
  resource.reasons.push_back({"slurm_tasks_without_srun", {absl::StrCat(request->tasks)}});
  resource.advice = {"start_with_srun"};
}

SeenWait JoinWait(const Readings& readings, const ThreadView& thread, const LocalGroup& group) {
  const Operation& operation = group.member.pending[0];
  // The second process to claim a rank has no place in the group.
  SeenWait wait =
      WaitInGroup(thread, group, operation)
          .value_or(SeenWait{.resource = {.key = absl::StrCat("store:", thread.tid()),
                                          .kind = WaitKind::kStore,
                                          .what = absl::StrCat("the other ranks to call ", operation.kind.name())}});
  wait.until_changed = 0;  // It polls the store, or tries again to connect.
  if (operation.kind != CollectiveKind::kInitProcessGroup || group.standalone || !group.exact) return wait;
  wait.timed = true;  // Ranks that disagree seem to be in a cycle, until the threshold shows the better answer.
  const Launch launch = LaunchOf(readings.python, *thread.process);
  AddBelief(readings.job, *thread.process,
            {.rank = group.rank,
             .size = group.size,
             .store = group.store,
             .size_launched = launch.first_here ? launch.world_size : std::nullopt},
            wait.resource);
  AddMissingSrun(readings, *thread.process, group, wait.resource);
  return wait;
}

// With enough nodes it only waits a while for more, and a node that comes too late stands by.
bool HasEnoughNodes(Interpreter& python, const PyThread& thread, int wanted) {
  const PyFrame* call = thread.Find("/elastic/rendezvous/dynamic_rendezvous.py", {"next_rendezvous"});
  python::Objects& objects = python.objects();
  const Address holder = call != nullptr ? objects.Attribute(python.frames().Local(*call, "self"), "_state_holder") : 0;
  return std::ssize(objects.DictItems(objects.Attribute(objects.Attribute(holder, "_state"), "participants"))) >=
         wanted;
}

Belief BeliefOfAgent(Interpreter& python, Address config) {
  python::Objects& objects = python.objects();
  const std::string& endpoint = objects.String(objects.Attribute(config, "rdzv_endpoint"));
  int port = 0;
  const size_t colon = endpoint.rfind(':');
  const bool has_port = colon != std::string::npos && absl::SimpleAtoi(endpoint.substr(colon + 1), &port);
  Belief belief{.size = static_cast<int>(
                    std::min(objects.Unsigned(objects.Attribute(config, "min_nodes")).value_or(0), kMaxNodes)),
                .agent = true};
  const std::string& backend = objects.String(objects.Attribute(config, "rdzv_backend"));
  belief.store = IsOneOf(backend, {"static", "c10d"}) && !endpoint.empty()
                     ? TcpStoreId(python.process(), has_port ? endpoint.substr(0, colon) : endpoint,
                                  has_port ? port : kUsualRendezvousPort)
                     : StoreId(StoreKind::kOther, endpoint);
  belief.id = objects.String(objects.Attribute(config, "run_id"));
  const std::optional<uint64_t> rank =
      objects.Unsigned(objects.DictValue(objects.Attribute(config, "rdzv_configs"), "rank"));
  if (backend == "static" && rank < kMaxNodes && rank) belief.rank = static_cast<int>(*rank);
  return belief;
}

// The kernel lists each IPv4 address of a network namespace, and on the next line its route.
bool IsOwnAddress(const ProcessView& process, const std::string& address) {
  const std::string routes =
      process.target->ReadKernelFile(ProcPath(process.live_tid(), "net/fib_trie"), kMaxRoutesSize);
  const std::vector<absl::string_view> parts = absl::StrSplit(routes, absl::StrCat("-- ", address, "\n"));
  return std::any_of(parts.begin() + 1, parts.end(), [](absl::string_view part) {
    return absl::StartsWith(absl::StripLeadingAsciiWhitespace(part), "/32 host LOCAL");
  });
}

// An agent serves the store only if it takes the endpoint for its own host, which it judges by the host's name.
void AddWhyItDoesNotHost(Interpreter& python, const PyThread& thread, Resource& resource) {
  const PyFrame* call = thread.Find("/elastic/rendezvous/c10d_rendezvous_backend.py", {"_create_tcp_store"});
  if (call == nullptr) return;
  python::Objects& objects = python.objects();
  const auto is_false = [&](absl::string_view name) {
    const Address value = python.frames().Local(*call, name);
    return objects.TypeName(value) == "bool" && objects.Unsigned(value) == 0U;
  };
  const std::string host = objects.String(python.frames().Local(*call, "host"));
  if (!is_false("is_host") || host.empty()) return;
  resource.reasons.push_back(is_false("cfg_is_host") ? Advice{"agent_told_not_to_host"}
                                                     : Advice{"agent_not_taken_for_host", {host}});
  if (!IsOwnAddress(python.process(), host)) return;
  resource.reasons.push_back({"endpoint_is_own_address", {host}});
  resource.advice = {"agent_should_host"};
}

std::optional<SeenWait> AgentWait(const Readings& readings, const ThreadView& view) {
  constexpr absl::string_view kAgent = "/elastic/agent/server/api.py";
  Interpreter* python = view.tid() == view.process->pid() ? readings.python.Of(*view.process) : nullptr;
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  const PyFrame* launch =
      thread != nullptr ? thread->Find("/torch/distributed/launcher/api.py", {"launch_agent"}) : nullptr;
  if (launch == nullptr) return std::nullopt;
  if (thread->Find(kAgent, {"_exit_barrier"}) != nullptr) {
    return OutsideWait(view, WaitKind::kJoin, "the other nodes' ranks to end", /*timed=*/true);
  }
  if (thread->Find(kAgent, {"_rendezvous"}) == nullptr &&
      thread->Find("/elastic/rendezvous/registry.py", {"get_rendezvous_handler"}) == nullptr) {
    return std::nullopt;
  }
  Belief belief = BeliefOfAgent(*python, python->frames().Local(*launch, "config"));
  if (HasEnoughNodes(*python, *thread, belief.size)) {
    // Once the nodes have agreed it goes on to make a store, and no one is awaited any more.
    if (thread->Find("/elastic/rendezvous/dynamic_rendezvous.py", {"run"}) == nullptr) return std::nullopt;
    return OutsideWait(view, WaitKind::kJoin, "more nodes, or a place in the job", /*timed=*/true);
  }
  SeenWait wait{.resource = {.key = absl::StrCat("rendezvous:", belief.store.name(), ":", view.tid()),
                             .kind = WaitKind::kStore,
                             .what = absl::StrCat(Count(belief.size, "node"), " to come to torchrun's rendezvous at ",
                                                  belief.store.Address()),
                             .advice = {"torchrun_nodes_missing"}},
                .timed = true,
                .until_changed = 0,
                .moves = true};
  AddBelief(readings.job, *view.process, std::move(belief), wait.resource);
  if (wait.resource.belief->unconnected) AddWhyItDoesNotHost(*python, *thread, wait.resource);
  return wait;
}

std::optional<SeenWait> WaitOf(const Readings& readings, const ThreadView& thread) {
  if (!thread.blocked() && thread.state() != ThreadState::kRunning) return std::nullopt;
  for (const LocalGroup& group : readings.ranks.local.Of(*thread.process)) {
    if (!group.joining || group.member.issuer_tid != thread.tid()) continue;
    if (group.index < 0 && group.on_device) return std::nullopt;
    return JoinWait(readings, thread, group);
  }
  const std::optional<SeenWait> wait = AgentWait(readings, thread);
  return wait ? wait : StoreWait(thread);
}

}  // namespace

Runtime C10dRuntime() { return {.waits = {{Layer::kRendezvous, WaitOf}}}; }

}  // namespace torchbpf

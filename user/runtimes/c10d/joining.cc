#include "runtimes/c10d/joining.h"

#include <algorithm>

#include "runtimes/c10d/stores.h"
#include "target/rtti.h"

namespace torchbpf {
namespace {

using python::PyFrame;

constexpr absl::string_view kC10d = "/torch/distributed/distributed_c10d.py";
constexpr absl::string_view kRendezvous = "/torch/distributed/rendezvous.py";
constexpr uint64_t kMaxRanks = 1 << 20;

std::optional<int> Number(python::Objects& objects, Address object) {
  const std::optional<uint64_t> value = objects.Unsigned(object);
  return value && *value <= kMaxRanks ? std::optional(static_cast<int>(*value)) : std::nullopt;
}

}  // namespace

std::optional<LocalGroup> GroupBeingJoined(python::Interpreter& python, const python::PyThread& thread) {
  const PyFrame* call = thread.Find(kC10d, {"init_process_group", "new_group"});
  // Libraries call these two themselves to make a second world, as for sending weights to a server.
  const bool standalone = call == nullptr;
  if (call == nullptr) call = thread.Find(kC10d, {"_new_process_group_helper"});
  if (call == nullptr) call = thread.Find(kRendezvous, {"_create_c10d_store"});
  if (call == nullptr) return std::nullopt;
  // These calls also import modules and run hooks, which is no wait for other ranks.
  const auto elsewhere = [&](const PyFrame& frame) {
    return python.process().IsUserSource(frame.file) || absl::StartsWith(frame.file, "<frozen importlib");
  };
  if (std::any_of(thread.stack.data(), call, elsewhere)) return std::nullopt;
  python::Objects& objects = python.objects();
  const auto local = [&](const PyFrame* frame, absl::string_view name) { return python.frames().Local(*frame, name); };

  const CollectiveKind kind =
      call->function == "new_group" ? CollectiveKind::kNewGroup : CollectiveKind::kInitProcessGroup;
  LocalGroup group{.name = "0",
                   .joining = true,
                   .member = {.issuer_tid = thread.view->tid(), .pending = {{.kind = kind}}},
                   .standalone = standalone};
  std::optional<int> rank;
  const PyFrame* frame = thread.Find(kC10d, {"_new_process_group_helper"});
  if (frame != nullptr) {
    rank = Number(objects, local(frame, "group_rank"));
    group.size = Number(objects, local(frame, "group_size")).value_or(0);
    if (kind == CollectiveKind::kNewGroup || standalone) group.name = objects.String(local(frame, "group_name"));
    for (const Address member : objects.Elements(local(frame, "global_ranks_in_group"))) {
      group.ranks.push_back(Number(objects, member).value_or(0));
    }
  } else if ((frame = thread.Find(kC10d, {"_store_based_barrier"})) != nullptr) {
    // Older versions end each of these calls with a barrier of the whole world.
    group.name = "barrier";
    group.exact = false;
    rank = Number(objects, local(frame, "rank"));
    group.size = Number(objects, local(frame, "world_size")).value_or(0);
  } else if ((frame = thread.Find(kRendezvous, {"_create_c10d_store"})) != nullptr) {
    rank = Number(objects, local(frame, "rank"));
    group.size = Number(objects, local(frame, "world_size")).value_or(0);
    group.store = TcpStoreId(python.process(), objects.String(local(frame, "hostname")),
                             objects.Unsigned(local(frame, "port")).value_or(0));
  }
  if (!rank || *rank >= group.size) return std::nullopt;
  group.rank = *rank;
  if (Rtti rtti(python.memory()); group.store.empty()) {
    // A pybind11 object starts with a pointer to what it wraps.
    group.store = ReadStore(python.process(), rtti, python.objects().FirstField(local(frame, "store"))).id;
  }
  return group;
}

std::vector<int> RanksOfGroup(python::Interpreter& python, const std::string& name) {
  constexpr absl::string_view kModule = "torch.distributed.distributed_c10d";
  python::Objects& objects = python.objects();
  Address wanted = 0;
  for (const auto& [group, group_name] : objects.DictItems(python.ModuleGlobal(kModule, "_pg_names"))) {
    if (objects.String(group_name) == name) wanted = group;
  }
  std::vector<int> ranks;
  for (const auto& [group, table] : objects.DictItems(python.ModuleGlobal(kModule, "_pg_group_ranks"))) {
    const python::Items members = group == wanted ? objects.DictItems(table) : python::Items();
    for (const auto& [global, local] : members) {
      if (Number(objects, local) != std::ssize(ranks)) return {};
      ranks.push_back(Number(objects, global).value_or(0));
    }
  }
  return ranks;
}

}  // namespace torchbpf

// The names that a Snapshot's fields have in the file. The reader and the writer both go by this list.
// Released names keep their meaning, also where the member has another. A missing field keeps its default.
#pragma once

#include <type_traits>
#include <utility>

#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr const char* kSnapshotFormat = "torchbpf-snapshot";
inline constexpr int kSnapshotVersion = 2;

template <typename T>
concept Optional =
    std::is_same_v<T, std::optional<typename T::value_type>> || std::is_same_v<T, Boxed<typename T::value_type>>;
template <typename T>
concept String = std::is_same_v<T, std::string> || std::is_same_v<T, SharedString>;
template <typename T>
concept Vector = std::is_same_v<T, std::vector<typename T::value_type>>;

template <typename T>
concept SharedPointer = std::is_same_v<T, std::shared_ptr<typename T::element_type>>;
template <typename T>
concept TextField = String<T> || kIsOpenEnum<T> || std::is_enum_v<T> || std::is_same_v<T, StoreId>;

// The keys of a column, which no field has. docs/design.md says what they mean.
inline constexpr const char* kPresentKey = "?";
inline constexpr const char* kSizesKey = "#";
inline constexpr const char* kChoicesKey = "@";
inline constexpr const char* kElementsKey = "*";
inline constexpr const char* kPlainKey = "=";

struct AnyValue {
  template <typename T>
  operator T() const;
};

// A struct has as many fields as it takes initialisers.
template <typename Type, typename... Values>
constexpr size_t FieldCount() {
  if constexpr (requires { Type{Values{}..., AnyValue{}}; }) {
    return FieldCount<Type, Values..., AnyValue>();
  } else {
    return sizeof...(Values);
  }
}

#define TORCHBPF_FIELD(name) std::pair(#name, &Type::name)
#define TORCHBPF_UNSAVED(name) std::pair(nullptr, &Type::name)

// Calls `visit(name, pointer to member)` for each that is saved.
template <typename Type, typename Visitor>
void ForEachField(Visitor visit) {
  const auto visit_if_saved = [&](auto field) {
    if constexpr (!std::is_null_pointer_v<decltype(field.first)>) visit(field.first, field.second);
  };
  const auto fields = [&](auto... field) {
    static_assert(sizeof...(field) == FieldCount<Type>(), "List each field, as TORCHBPF_FIELD or TORCHBPF_UNSAVED.");
    (visit_if_saved(field), ...);
  };
  if constexpr (std::is_same_v<Type, Frame>) {
    fields(TORCHBPF_FIELD(function), TORCHBPF_FIELD(file), TORCHBPF_FIELD(line), TORCHBPF_FIELD(module),
           TORCHBPF_FIELD(offset), TORCHBPF_FIELD(python), TORCHBPF_FIELD(user), TORCHBPF_FIELD(source),
           TORCHBPF_FIELD(source_changed), TORCHBPF_FIELD(scope), TORCHBPF_UNSAVED(package), TORCHBPF_UNSAVED(roles));
  } else if constexpr (std::is_same_v<Type, Advice>) {
    fields(TORCHBPF_FIELD(code), TORCHBPF_FIELD(arguments));
  } else if constexpr (std::is_same_v<Type, Key>) {
    fields(TORCHBPF_FIELD(name), TORCHBPF_FIELD(on_any_host));
  } else if constexpr (std::is_same_v<Type, Provision>) {
    fields(TORCHBPF_FIELD(key), TORCHBPF_FIELD(evidence));
  } else if constexpr (std::is_same_v<Type, Party>) {
    fields(TORCHBPF_FIELD(kind), TORCHBPF_FIELD(pid), TORCHBPF_FIELD(tid), TORCHBPF_FIELD(note), TORCHBPF_FIELD(rank),
           TORCHBPF_FIELD(connection), TORCHBPF_FIELD(ending), TORCHBPF_FIELD(name), TORCHBPF_FIELD(coroutine));
  } else if constexpr (std::is_same_v<Type, Ending>) {
    fields(TORCHBPF_FIELD(reason), TORCHBPF_FIELD(number));
  } else if constexpr (std::is_same_v<Type, Operation>) {
    fields(std::pair("name", &Type::kind), TORCHBPF_FIELD(sequence), TORCHBPF_FIELD(count), TORCHBPF_FIELD(dtype),
           TORCHBPF_FIELD(root), TORCHBPF_FIELD(peer), TORCHBPF_FIELD(called), TORCHBPF_FIELD(site));
  } else if constexpr (std::is_same_v<Type, Member>) {
    fields(TORCHBPF_FIELD(rank), TORCHBPF_FIELD(issued), TORCHBPF_FIELD(issuer_tid), TORCHBPF_FIELD(pending),
           TORCHBPF_FIELD(recent), TORCHBPF_FIELD(launches), TORCHBPF_FIELD(completion_unknown),
           TORCHBPF_FIELD(counts_transfers));
  } else if constexpr (std::is_same_v<Type, Tally>) {
    fields(std::pair("name", &Type::kind), TORCHBPF_FIELD(count));
  } else if constexpr (std::is_same_v<Type, DeviceWait>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(call), TORCHBPF_FIELD(entering), TORCHBPF_FIELD(relays),
           TORCHBPF_FIELD(group), TORCHBPF_FIELD(loads));
  } else if constexpr (std::is_same_v<Type, Queued>) {
    fields(TORCHBPF_FIELD(group), TORCHBPF_FIELD(operation), TORCHBPF_FIELD(stream), TORCHBPF_FIELD(unfinished),
           TORCHBPF_FIELD(timeout_in_ns));
  } else if constexpr (std::is_same_v<Type, Communicator>) {
    fields(TORCHBPF_FIELD(address), TORCHBPF_FIELD(id), TORCHBPF_FIELD(rank), TORCHBPF_FIELD(size),
           TORCHBPF_FIELD(device), TORCHBPF_FIELD(launches), TORCHBPF_FIELD(error), TORCHBPF_FIELD(group),
           TORCHBPF_FIELD(hosts), TORCHBPF_FIELD(host), TORCHBPF_FIELD(graphs), TORCHBPF_FIELD(proxy));
  } else if constexpr (std::is_same_v<Type, Proxy>) {
    fields(TORCHBPF_FIELD(operations), TORCHBPF_FIELD(ring_next), TORCHBPF_FIELD(tree_parent), TORCHBPF_FIELD(gave_up));
  } else if constexpr (std::is_same_v<Type, ProxyOperation>) {
    fields(TORCHBPF_FIELD(rank), TORCHBPF_FIELD(peer), TORCHBPF_FIELD(sends), TORCHBPF_FIELD(channel),
           TORCHBPF_FIELD(base), TORCHBPF_FIELD(pattern), TORCHBPF_FIELD(number), TORCHBPF_FIELD(simple),
           TORCHBPF_FIELD(chunk), TORCHBPF_FIELD(steps), TORCHBPF_FIELD(posted), TORCHBPF_FIELD(network),
           TORCHBPF_FIELD(arrived), TORCHBPF_FIELD(gpu));
  } else if constexpr (std::is_same_v<Type, Setting>) {
    fields(TORCHBPF_FIELD(name), TORCHBPF_FIELD(value));
  } else if constexpr (std::is_same_v<Type, NcclCall>) {
    fields(TORCHBPF_FIELD(function), TORCHBPF_FIELD(tid), TORCHBPF_FIELD(communicator), TORCHBPF_FIELD(operation),
           TORCHBPF_FIELD(stream), TORCHBPF_FIELD(size), TORCHBPF_FIELD(rank), TORCHBPF_FIELD(color));
  } else if constexpr (std::is_same_v<Type, Kernel>) {
    fields(TORCHBPF_FIELD(name), TORCHBPF_FIELD(stream), TORCHBPF_FIELD(behind), TORCHBPF_FIELD(age_ns));
  } else if constexpr (std::is_same_v<Type, Device>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(gpu), TORCHBPF_FIELD(nccl_version), TORCHBPF_FIELD(layout),
           TORCHBPF_FIELD(queue), TORCHBPF_FIELD(communicators), TORCHBPF_FIELD(calls), TORCHBPF_FIELD(kernels),
           TORCHBPF_FIELD(bus_id), TORCHBPF_FIELD(settings));
  } else if constexpr (std::is_same_v<Type, HostEvent>) {
    fields(TORCHBPF_FIELD(kind), TORCHBPF_FIELD(text), TORCHBPF_FIELD(host));
  } else if constexpr (std::is_same_v<Type, Group>) {
    fields(TORCHBPF_FIELD(job), TORCHBPF_FIELD(name), TORCHBPF_FIELD(backend), TORCHBPF_FIELD(ranks),
           TORCHBPF_FIELD(members), TORCHBPF_FIELD(exact), TORCHBPF_FIELD(on_device), TORCHBPF_FIELD(uncounted),
           TORCHBPF_FIELD(layer), TORCHBPF_FIELD(guessed), TORCHBPF_FIELD(meshed));
  } else if constexpr (std::is_same_v<Type, Rank>) {
    fields(TORCHBPF_FIELD(job), TORCHBPF_FIELD(rank), TORCHBPF_FIELD(state), TORCHBPF_FIELD(pid), TORCHBPF_FIELD(note),
           TORCHBPF_FIELD(ending), TORCHBPF_FIELD(secondary));
  } else if constexpr (std::is_same_v<Type, GroupWait>) {
    fields(TORCHBPF_FIELD(group), TORCHBPF_FIELD(rank), TORCHBPF_FIELD(operation), TORCHBPF_FIELD(joining),
           TORCHBPF_FIELD(timeout_in_ns), TORCHBPF_FIELD(undelivered));
  } else if constexpr (std::is_same_v<Type, Resource>) {
    fields(TORCHBPF_FIELD(key), TORCHBPF_FIELD(kind), TORCHBPF_FIELD(what), TORCHBPF_FIELD(needs_all),
           TORCHBPF_FIELD(parties), TORCHBPF_FIELD(evidence), TORCHBPF_FIELD(basis),
           std::pair("circumstance", &Type::advice), TORCHBPF_FIELD(unchanged_ns), TORCHBPF_FIELD(in_group),
           TORCHBPF_FIELD(on_device), TORCHBPF_FIELD(searched), TORCHBPF_FIELD(listens), TORCHBPF_FIELD(belief),
           TORCHBPF_FIELD(needs), TORCHBPF_FIELD(reasons));
  } else if constexpr (std::is_same_v<Type, Belief>) {
    fields(TORCHBPF_FIELD(rank), TORCHBPF_FIELD(size), TORCHBPF_FIELD(store), TORCHBPF_FIELD(id), TORCHBPF_FIELD(agent),
           TORCHBPF_FIELD(unconnected), TORCHBPF_FIELD(local_file), TORCHBPF_FIELD(size_launched));
  } else if constexpr (std::is_same_v<Type, Wait>) {
    fields(TORCHBPF_FIELD(resource), TORCHBPF_FIELD(must_end), TORCHBPF_FIELD(timed), TORCHBPF_FIELD(idle),
           TORCHBPF_FIELD(first_seen_ns), TORCHBPF_FIELD(age_ns), TORCHBPF_FIELD(request), TORCHBPF_FIELD(polls));
  } else if constexpr (std::is_same_v<Type, Task>) {
    fields(TORCHBPF_FIELD(kind), TORCHBPF_FIELD(what), std::pair("circumstance", &Type::advice),
           TORCHBPF_FIELD(excused_by_progress), TORCHBPF_FIELD(first_seen_ns), TORCHBPF_FIELD(age_ns));
  } else if constexpr (std::is_same_v<Type, Branch>) {
    fields(TORCHBPF_FIELD(file), TORCHBPF_FIELD(function), TORCHBPF_FIELD(line), TORCHBPF_FIELD(next_line),
           TORCHBPF_FIELD(source), TORCHBPF_FIELD(frame), TORCHBPF_FIELD(kind), TORCHBPF_FIELD(uses),
           TORCHBPF_FIELD(taken), TORCHBPF_FIELD(left));
  } else if constexpr (std::is_same_v<Type, Arm>) {
    fields(TORCHBPF_FIELD(line), TORCHBPF_FIELD(leaves), TORCHBPF_FIELD(ran));
  } else if constexpr (std::is_same_v<Type, Decision>) {
    fields(TORCHBPF_FIELD(file), TORCHBPF_FIELD(function), TORCHBPF_FIELD(line), TORCHBPF_FIELD(kind),
           TORCHBPF_FIELD(arms), TORCHBPF_FIELD(collectives), TORCHBPF_FIELD(each_way_has_one), TORCHBPF_FIELD(source),
           TORCHBPF_FIELD(uses));
  } else if constexpr (std::is_same_v<Type, Value>) {
    fields(TORCHBPF_FIELD(frame), TORCHBPF_FIELD(path), TORCHBPF_FIELD(aspect), TORCHBPF_FIELD(text),
           TORCHBPF_FIELD(use));
  } else if constexpr (std::is_same_v<Type, Thread>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(tid), TORCHBPF_FIELD(start_ns), TORCHBPF_FIELD(name),
           TORCHBPF_FIELD(state), TORCHBPF_FIELD(asleep_ns), TORCHBPF_FIELD(in_place_ns), TORCHBPF_FIELD(cpu_ns),
           TORCHBPF_FIELD(io_bytes), std::pair("helper", &Type::library_thread), TORCHBPF_FIELD(stack),
           TORCHBPF_FIELD(wait), TORCHBPF_FIELD(task), TORCHBPF_FIELD(whole_stack), TORCHBPF_FIELD(short_name),
           TORCHBPF_FIELD(runs_on), TORCHBPF_FIELD(quiet_ns), TORCHBPF_FIELD(moved), TORCHBPF_FIELD(loops),
           TORCHBPF_FIELD(busy), TORCHBPF_FIELD(branches), TORCHBPF_FIELD(unreduced), TORCHBPF_FIELD(provides),
           TORCHBPF_FIELD(values), TORCHBPF_FIELD(decisions), TORCHBPF_FIELD(submodule), TORCHBPF_FIELD(result),
           TORCHBPF_FIELD(results_watched_ns), TORCHBPF_FIELD(error));
  } else if constexpr (std::is_same_v<Type, Result>) {
    fields(TORCHBPF_FIELD(what), TORCHBPF_FIELD(age_ns));
  } else if constexpr (std::is_same_v<Type, Process>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(parent_pid), TORCHBPF_FIELD(local_pid), TORCHBPF_FIELD(start_ns),
           TORCHBPF_FIELD(name), TORCHBPF_FIELD(role), TORCHBPF_FIELD(python_version), TORCHBPF_FIELD(zombie),
           TORCHBPF_FIELD(host), TORCHBPF_FIELD(slurm_job), TORCHBPF_FIELD(claim), TORCHBPF_FIELD(role_kind),
           TORCHBPF_FIELD(title), TORCHBPF_FIELD(user_paths), TORCHBPF_FIELD(listening), TORCHBPF_FIELD(ignored),
           TORCHBPF_FIELD(owner), TORCHBPF_FIELD(steps), TORCHBPF_FIELD(torch_version), TORCHBPF_UNSAVED(from_dump),
           TORCHBPF_FIELD(uid), TORCHBPF_FIELD(library_paths));
  } else if constexpr (std::is_same_v<Type, Occupation>) {
    fields(TORCHBPF_FIELD(use), TORCHBPF_FIELD(stack), TORCHBPF_FIELD(operation), TORCHBPF_FIELD(end_pid),
           TORCHBPF_FIELD(end_tid), TORCHBPF_FIELD(end_label), TORCHBPF_FIELD(end_use), TORCHBPF_FIELD(end_stack),
           TORCHBPF_FIELD(rival), TORCHBPF_FIELD(writes_file), TORCHBPF_FIELD(handles_file), TORCHBPF_FIELD(delegates));
  } else if constexpr (std::is_same_v<Type, OtherWork>) {
    fields(TORCHBPF_FIELD(label), TORCHBPF_FIELD(stack), TORCHBPF_FIELD(cpu_ns));
  } else if constexpr (std::is_same_v<Type, CpuDemand>) {
    fields(TORCHBPF_FIELD(cpus), TORCHBPF_FIELD(limited), TORCHBPF_FIELD(threads), TORCHBPF_FIELD(processes),
           TORCHBPF_FIELD(pools), TORCHBPF_FIELD(work_ns), TORCHBPF_FIELD(pool_threads), TORCHBPF_FIELD(pool_work_ns),
           TORCHBPF_FIELD(own_work_ns));
  } else if constexpr (std::is_same_v<Type, Recompilation>) {
    fields(TORCHBPF_FIELD(function), TORCHBPF_FIELD(count), TORCHBPF_FIELD(while_recording), TORCHBPF_FIELD(guard));
  } else if constexpr (std::is_same_v<Type, Timeline>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(tid), TORCHBPF_FIELD(occupations), TORCHBPF_FIELD(order),
           TORCHBPF_FIELD(durations_ns), TORCHBPF_FIELD(nccl_calls_ns), TORCHBPF_FIELD(steps),
           TORCHBPF_FIELD(library_cpu_ns), TORCHBPF_FIELD(sample_period_ns), TORCHBPF_FIELD(demand),
           TORCHBPF_FIELD(recompilation), TORCHBPF_FIELD(others));
  } else if constexpr (std::is_same_v<Type, Exit>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(host), TORCHBPF_FIELD(rank), TORCHBPF_FIELD(name),
           TORCHBPF_FIELD(unix_ms), TORCHBPF_FIELD(ending), TORCHBPF_FIELD(out_of_memory), TORCHBPF_FIELD(last_error));
  } else if constexpr (std::is_same_v<Type, Claim>) {
    fields(TORCHBPF_FIELD(rank), TORCHBPF_FIELD(job));
  } else if constexpr (std::is_same_v<Type, Connection>) {
    fields(TORCHBPF_FIELD(pid), TORCHBPF_FIELD(local), TORCHBPF_FIELD(remote), TORCHBPF_FIELD(use),
           TORCHBPF_FIELD(sent), TORCHBPF_FIELD(received), TORCHBPF_FIELD(unanswered), TORCHBPF_UNSAVED(peer_pid),
           TORCHBPF_FIELD(connecting));
  } else if constexpr (std::is_same_v<Type, Gap>) {
    fields(TORCHBPF_FIELD(code), TORCHBPF_FIELD(message), TORCHBPF_FIELD(pid), TORCHBPF_FIELD(could_hide_finding),
           TORCHBPF_FIELD(command), TORCHBPF_UNSAVED(host));
  } else if constexpr (std::is_same_v<Type, ProbeStatus>) {
    fields(TORCHBPF_FIELD(name), TORCHBPF_FIELD(state), TORCHBPF_FIELD(hits), TORCHBPF_FIELD(hits_per_second));
  } else if constexpr (std::is_same_v<Type, JobLabels>) {
    fields(TORCHBPF_FIELD(id), TORCHBPF_FIELD(user), TORCHBPF_FIELD(cgroup), TORCHBPF_FIELD(slurm_job),
           TORCHBPF_FIELD(pod));
  } else if constexpr (std::is_same_v<Type, Inspection>) {
    fields(TORCHBPF_FIELD(time_ns), TORCHBPF_FIELD(processes), TORCHBPF_FIELD(threads), TORCHBPF_FIELD(resources),
           TORCHBPF_FIELD(ranks), TORCHBPF_FIELD(groups), TORCHBPF_FIELD(devices), TORCHBPF_FIELD(host_events),
           TORCHBPF_FIELD(gaps), TORCHBPF_FIELD(probes), TORCHBPF_FIELD(connections), TORCHBPF_UNSAVED(origins),
           TORCHBPF_FIELD(timelines), TORCHBPF_UNSAVED(folded_threads));
  } else {
    static_assert(std::is_same_v<Type, Snapshot>);
    fields(TORCHBPF_FIELD(host), TORCHBPF_FIELD(unix_time), TORCHBPF_FIELD(threshold_ns),
           std::pair("looks", &Type::inspections), TORCHBPF_FIELD(job), TORCHBPF_FIELD(exits),
           TORCHBPF_FIELD(captured_by));
  }
}

#undef TORCHBPF_FIELD
#undef TORCHBPF_UNSAVED

}  // namespace torchbpf

#include "runtimes/nccl/members.h"

#include <algorithm>
#include <functional>

#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf::nccl {
namespace {

// A rank can be a whole launch queue ahead of a peer, and what it issued at the peer's place has to be compared.
constexpr size_t kMaxHistory = 64;

void KeepLatest(std::vector<Operation>& operations) {
  operations.erase(operations.begin(),
                   operations.end() - static_cast<ptrdiff_t>(std::min(operations.size(), kMaxHistory)));
}

// The group's own part of the queue is `added`.
void Finish(std::vector<Ordered> added, bool trusted, LocalGroup& group, std::vector<Ordered>& queue) {
  LocalMember& member = group.member;
  member.completion_unknown = !trusted;
  KeepLatest(member.recent);
  if (trusted) added.resize(std::min(added.size(), kMaxHistory));
  added.erase(added.begin(), added.end() - static_cast<ptrdiff_t>(std::min(added.size(), kMaxHistory)));
  for (Ordered& entry : added) {
    entry.local.group = &group;
    entry.local.queued.unfinished = trusted;
    if (trusted) member.pending.push_back(entry.local.queued.operation);
    queue.push_back(std::move(entry));
  }
}

Ordered Timed(int64_t order, const Operation& operation, Nanos age, Nanos timeout) {
  Ordered entry{order, {.queued = {.operation = operation}, .age_ns = std::max<Nanos>(age, 0)}};
  if (timeout > 0) entry.local.queued.timeout_in_ns = std::max<Nanos>(timeout - entry.local.age_ns, 0);
  return entry;
}

// Its collectives, sends and receives since it was made. An address may have been another's before.
std::vector<std::pair<int64_t, const NcclCall*>> CallsOn(Address communicator, const CallLog& log) {
  std::vector<std::pair<int64_t, const NcclCall*>> calls;
  for (int64_t order = 0; const NcclCall& call : log.calls()) {
    ++order;
    if (call.communicator != communicator) continue;
    if (call.operation.kind.IsOneOf({CollectiveKind::kAbort, CollectiveKind::kDestroy})) calls.clear();
    if (!call.operation.dtype.empty()) calls.emplace_back(order, &call);
  }
  return calls;
}

}  // namespace

LocalGroup ViewOf(const ProcessGroup& group) {
  return {.name = group.name,
          .backend = "nccl",
          .store = group.store,
          .rank = group.rank,
          .size = group.size,
          .on_device = true,
          .connected = false};
}

void FromRecorder(const std::vector<Recorded>& entries, Nanos wall_time, bool trusted, LocalGroup& group,
                  std::vector<Ordered>& queue) {
  LocalMember& member = group.member;
  std::vector<Ordered> added;
  const int64_t last_finished =
      entries.rend() - std::find_if(entries.rbegin(), entries.rend(), std::mem_fn(&Recorded::finished));
  for (int64_t order = 0; const Recorded& entry : entries) {
    ++order;
    Operation operation = entry.operation;
    if (entry.group != group.name || (operation.sequence == 0 && !IsTransfer(operation))) continue;
    // NCCL's own count is that of one rank's share.
    if (operation.kind == CollectiveKind::kReduceScatter && operation.count) *operation.count /= group.size;
    if (operation.sequence > 0) {
      // Several that share a number were launched as one. Numbers start again in a new group of the same name.
      if (operation.sequence == member.issued) continue;
      if (operation.sequence < member.issued) {
        member.recent.clear();
        member.origins.clear();
        added.clear();
      }
      member.issued = operation.sequence;
      member.origins.push_back(OriginOf(entry, operation.sequence));
      member.recent.push_back(operation);
    }
    if (entry.finished) continue;
    // A transfer that later work has overtaken was posted ahead of time, and holds up the GPU only if nothing else
    // does.
    const bool overtaken = IsTransfer(operation) && order < last_finished;
    added.push_back(Timed(order + (overtaken ? std::ssize(entries) : 0), operation, wall_time - entry.created_ns,
                          entry.timeout_ns));
    added.back().local.id = entry.id;
  }
  Finish(std::move(added), trusted, group, queue);
}

void FromWorkList(const WorkList& works, Nanos now, bool trusted, LocalGroup& group, std::vector<Ordered>& queue) {
  group.member.issued = works.issued;
  std::vector<Ordered> added;
  for (const Work& work : works.unfinished) {
    added.push_back(
        Timed(work.started_ns, work.operation, work.started_ns > 0 ? now - work.started_ns : 0, work.timeout_ns));
    added.back().local.id = work.started_ns;
    if (!trusted && work.operation.sequence > 0) group.member.recent.push_back(work.operation);
  }
  Finish(std::move(added), trusted, group, queue);
}

void FromCommunicator(const LiveCommunicator& communicator, const CallLog& log, bool entering, LocalGroup& group,
                      std::vector<Ordered>& queue) {
  LocalMember& member = group.member;
  const std::optional<int64_t> launched =
      communicator.launched ? communicator.launched : log.Counted(communicator.facts.address);
  member.issued = launched.value_or(0);
  member.launches = communicator.facts.launches;
  std::vector<Ordered> added;
  int64_t latest = 0;
  bool last_is_uncounted = false;
  for (const auto& [order, call] : CallsOn(communicator.facts.address, log)) {
    const Operation& operation = call->operation;
    member.issuer_tid = call->tid;
    last_is_uncounted = operation.sequence == 0 && !IsTransfer(operation);
    // A call in a group that has not ended, or one that failed, is not launched.
    if (last_is_uncounted || (operation.sequence > member.issued && !entering) ||
        (operation.sequence > 0 && operation.sequence <= latest)) {
      continue;
    }
    if (operation.sequence > 0) member.recent.push_back(operation);
    latest = std::max(latest, operation.sequence);
    added.push_back({order, {.queued = {.operation = operation, .stream = call->stream}}});
  }
  if (latest > 0 && latest < member.issued) {  // The probes have been off since.
    member.recent.clear();
    added.clear();
  }
  member.issued = launched ? std::max(member.issued, latest) : 0;
  group.uncounted = group.uncounted || !launched || last_is_uncounted;
  Finish(std::move(added), /*trusted=*/false, group, queue);
}

// PyTorch can make several calls for one collective, or none that NCCL counts. Then the two numberings part for good.
void AddDetails(const LiveCommunicator& communicator, const CallLog& log, LocalGroup& group) {
  const auto calls = CallsOn(communicator.facts.address, log);
  if (!calls.empty() && group.member.issuer_tid == 0) group.member.issuer_tid = calls.back().second->tid;
  if (communicator.launched != group.member.issued) return;
  std::map<int64_t, const Operation*> by_sequence;
  for (const auto& [order, call] : calls) by_sequence[call->operation.sequence] = &call->operation;
  for (std::vector<Operation>* operations : {&group.member.pending, &group.member.recent}) {
    for (Operation& known : *operations) {
      const Operation* seen = known.sequence > 0 ? by_sequence[known.sequence] : nullptr;
      if (seen == nullptr || seen->kind != known.kind) continue;
      // The two name some dtypes differently, and another rank may have only PyTorch's name.
      if (known.dtype.empty()) std::tie(known.dtype, known.count) = std::tie(seen->dtype, seen->count);
      known.root = seen->root;
    }
  }
}

}  // namespace torchbpf::nccl

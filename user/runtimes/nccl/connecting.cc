#include "runtimes/nccl/connecting.h"

#include <algorithm>
#include <limits>

#include "base/text.h"

namespace torchbpf::nccl {
namespace {

constexpr absl::string_view kC10d = "/torch/distributed/distributed_c10d.py";
constexpr uint64_t kHighestPeer = 1 << 20;

// The peer's rank in the group. Older versions overwrite `dst` and `src` with it.
std::optional<int> PeerOf(python::Interpreter& python, const python::PyThread& thread) {
  const python::PyFrame* frame = thread.Find(kC10d, {"isend", "irecv", "send", "recv"});
  if (frame == nullptr) return std::nullopt;
  for (const char* name : {"group_dst", "group_src", "group_dst_rank", "group_src_rank", "dst", "src"}) {
    const std::optional<uint64_t> rank = python.objects().Unsigned(python.frames().Local(*frame, name));
    if (rank && *rank < kHighestPeer) return static_cast<int>(*rank);
  }
  return std::nullopt;
}

// A batch of transfers uses the whole group's communicator, and a lone one a communicator of two.
std::optional<Operation> LoneTransferOf(const ThreadView& thread, python::Interpreter* python) {
  const bool sends = thread.FindFrame("c10d::ProcessGroupNCCL::send") != nullptr;
  if (!sends && thread.FindFrame("c10d::ProcessGroupNCCL::recv") == nullptr) return std::nullopt;
  const python::PyThread* script = python != nullptr ? python->ThreadOf(thread) : nullptr;
  if (script != nullptr && script->Find(kC10d, {"batch_isend_irecv"}) != nullptr) return std::nullopt;
  return Operation{.kind = sends ? CollectiveKind::kSend : CollectiveKind::kRecv,
                   .peer = script != nullptr ? PeerOf(*python, *script) : std::nullopt};
}

// A call that joins is only shown, and never compared with another.
void MarkJoining(int tid, const std::string& awaited, LocalGroup& group) {
  group.joining = true;
  group.member = {.issuer_tid = tid, .pending = {{.kind = OpenEnum<CollectiveKind>::FromName(awaited)}}};
}

}  // namespace

void AddConnecting(const ThreadView& thread, const GpuCall& call, python::Interpreter* python,
                   std::vector<LocalGroup> half_made, std::list<LocalGroup>& groups, std::vector<Ordered>& queue) {
  const std::optional<ProcessGroup> owner = ProcessGroupOf(thread);
  if (!owner) {
    for (LocalGroup& group : half_made) MarkJoining(thread.tid(), call.name, groups.emplace_back(std::move(group)));
  }
  const auto by_this_thread = [&](const LocalGroup& other) {
    return other.joining && other.member.issuer_tid == thread.tid();
  };
  if (std::ranges::any_of(groups, by_this_thread)) return;
  // Which ranks a split or a further bare communicator is for cannot be told.
  if (!owner && !groups.empty()) return;
  if (owner) {
    auto known = std::ranges::find_if(
        groups, [&](const LocalGroup& other) { return other.on_device && other.name == owner->name; });
    if (known == groups.end()) known = groups.insert(known, ViewOf(*owner));
    if (const std::optional<Operation> transfer = LoneTransferOf(thread, python)) {
      queue.push_back({std::numeric_limits<int64_t>::max(),
                       {.group = &*known, .queued = {.operation = *transfer, .unfinished = true}}});
      return;
    }
  }
  LocalGroup& group = groups.emplace_back(
      owner ? ViewOf(*owner) : LocalGroup{.name = "0", .backend = "nccl", .from_launcher = true, .on_device = true});
  MarkJoining(thread.tid(), owner ? "their first collective on group " + owner->name : call.name, group);
}

}  // namespace torchbpf::nccl

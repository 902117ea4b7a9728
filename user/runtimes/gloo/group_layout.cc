#include "runtimes/gloo/group_layout.h"

#include <algorithm>

#include "base/text.h"
#include "runtimes/c10d/stores.h"
#include "runtimes/gloo/probe_record.h"
#include "runtimes/gloo/transport.h"
#include "target/std_types.h"

namespace torchbpf::gloo {
namespace {

constexpr size_t kMaxWorkers = 256;
constexpr size_t kMaxQueued = 1 << 16;
constexpr size_t kContextHeadWords = 16;
constexpr size_t kOuterFrames = 6;

// From the vector of worker threads, these distances have held in every version.
constexpr int64_t kThreadsToContexts = -24;
constexpr int64_t kThreadsToCounter = 28;
constexpr int64_t kCounterToQueue = 4;
constexpr int64_t kCounterToRunning = 84;

Address FindStore(Memory& memory, Rtti& rtti, Address group, Address end) {
  for (const Address field : memory.Words(group, (end - group) / 8)) {
    if (!absl::StrContains(rtti.TypeOf(field), "GlooStore")) continue;
    for (const Address inner : memory.Words(field, 4)) {
      if (rtti.IsA(inner, "N4c10d5StoreE")) return inner;
    }
  }
  return 0;
}

std::optional<GroupObject> ReadGroup(const ThreadView& worker, Rtti& rtti, Address address) {
  Memory& memory = *worker.process->memory;
  for (Address threads = address; threads < address + 8ULL * GROUP_WORDS - kThreadsToCounter - 4; threads += 8) {
    const auto workers = ReadStdVector(memory, threads, kMaxWorkers);
    if (!workers || std::ranges::count(*workers, worker.pthread()) == 0) continue;
    GroupObject group{.address = address, .counter = threads + kThreadsToCounter, .workers = *workers};
    for (const Address context :
         ReadStdVector(memory, threads + kThreadsToContexts, kMaxWorkers).value_or(std::vector<uint64_t>())) {
      const std::vector<uint64_t> fields = memory.Words(context, kContextHeadWords);
      const auto transport =
          std::ranges::find_if(fields, [&](Address field) { return IsTransportContext(rtti, field); });
      if (transport != fields.end()) group.contexts.push_back(*transport);
    }
    const auto identity = group.contexts.empty() ? std::nullopt : RankAndSize(memory, group.contexts[0]);
    const Address store = FindStore(memory, rtti, address, threads);
    if (!identity || store == 0 || !ReadBacklog(memory, group)) return std::nullopt;
    std::tie(group.rank, group.size) = std::pair((*identity)[0], (*identity)[1]);
    const Store base = ReadStore(*worker.process, rtti, store);
    group.name = base.GroupName();
    group.store = base.id;
    group.standalone = base.prefixes.empty();
    return group;
  }
  return std::nullopt;
}

}  // namespace

const NativeFrame* WorkerFrame(const ThreadView& thread) {
  const std::vector<NativeFrame>& frames = thread.native.frames;
  for (size_t i = frames.size() - std::min(frames.size(), kOuterFrames); i < frames.size(); ++i) {
    if (absl::StartsWith(frames[i].library(), "libtorch") &&
        frames[i].function() == "c10d::ProcessGroupGloo::runLoop") {
      return &frames[i];
    }
  }
  return nullptr;
}

std::optional<GroupObject> GroupOfWorker(const ThreadView& worker, Rtti& rtti) {
  Memory& memory = *worker.process->memory;
  const NativeFrame* loop = WorkerFrame(worker);
  std::vector<uint64_t> candidates = loop->Values(memory);
  // The std::thread's own state holds the group too, should the compiler have kept only pointers into it.
  if (loop != &worker.native.frames.back()) {
    for (const Address state : std::next(loop)->Values(memory)) {
      std::ranges::copy(memory.Words(state, 4), std::back_inserter(candidates));
    }
  }
  for (const Address candidate : candidates) {
    if (!rtti.IsA(candidate, "N4c10d16ProcessGroupGlooE")) continue;
    if (std::optional<GroupObject> group = ReadGroup(worker, rtti, candidate)) return group;
  }
  return std::nullopt;
}

std::optional<Backlog> ReadBacklog(Memory& memory, const GroupObject& group) {
  const auto issued = memory.Read<uint32_t>(group.counter);
  auto queued = ReadStdDeque(memory, group.counter + kCounterToQueue, kMaxQueued);
  auto running = ReadStdVector(memory, group.counter + kCounterToRunning, kMaxWorkers);
  if (!issued || !queued || !running || running->size() != group.workers.size()) return std::nullopt;
  return Backlog{*issued, *std::move(running), *std::move(queued)};
}

}  // namespace torchbpf::gloo

// A stand-in for NCCL's operations, for ranks on one host. A call returns once its work is queued on the stream. There
// the work ends when every rank has begun the same work, and never if they differ. Small messages are copied, and
// nothing is reduced.
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <optional>
#include <vector>

#include "nccl_comm.h"
#include "stand_in.h"

namespace {

using Step = std::function<bool()>;

// What has been called since ncclGroupStart.
struct Group {
  ncclComm* comm = nullptr;
  cudaStream_t stream = nullptr;
  std::vector<Step> meetings;  // With other ranks' hosts, before anything is launched.
  std::vector<std::function<void()>> launches;
  std::vector<Step> transfers;
};

std::atomic<bool> lose_next = false;
thread_local bool spin_next = false;
thread_local int group_depth = 0;
thread_local Group group;

size_t Bytes(size_t count, ncclDataType_t type) {
  constexpr auto kSizes = std::to_array<size_t>({1, 1, 4, 4, 8, 8, 2, 4, 8, 2, 1, 1});
  return count * kSizes.at(type);
}

void CopyIfSmall(void* to, const void* from, size_t bytes) {
  if (from != nullptr && to != nullptr && bytes <= sizeof(Posts::Post::data)) std::memcpy(to, from, bytes);
}

uint64_t Begin(Posts& posts, uint64_t signature, const void* data, size_t bytes) {
  Posts::Post& post = posts.posts[posts.begun % kWindow];
  CopyIfSmall(post.data.data(), data, bytes);
  post.signature = signature;
  return posts.begun++;
}

bool Answers(const Posts& posts, uint64_t number, uint64_t signature) {
  return posts.begun > number && posts.posts[number % kWindow].signature == signature;
}

// The sends and receives of one group are one kernel.
void Launch(const Group& called) {
  for (const auto& launch : called.launches) launch();
  if (called.transfers.empty()) return;
  StandInLaunch(called.stream, [steps = called.transfers]() mutable {
    std::erase_if(steps, [](Step& step) { return step(); });
    return steps.empty();
  });
}

}  // namespace

// Local, as the real one is.
[[gnu::visibility("hidden"), gnu::noinline]] ncclResult_t ncclGroupEndInternal() {
  if (group_depth > 0) return ncclSuccess;
  const Group called = std::exchange(group, {});
  if (called.meetings.empty()) {
    Launch(called);
    return ncclSuccess;
  }
  return RunAsyncJob(called.comm, [called] {
    for (const Step& met : called.meetings) {
      while (!met()) usleep(1000);
    }
    Launch(called);
  });
}

namespace {

// Connections are made at first use, which blocks the host: group.cc:213 for collectives, and 138 for transfers.
void Connect(ncclComm* comm, Posts& own, Step peers_have) {
  group.comm = comm;
  if (!own.connected.exchange(true)) group.meetings.push_back(std::move(peers_have));
}

ncclResult_t Collective(Function function, const void* from, void* to, size_t count, ncclDataType_t type, int root,
                        ncclComm* comm, cudaStream_t stream) {
  Connect(comm, comm->Own().collectives,
          [=] { return comm->AllRanks([](const Board::Rank& peer) { return peer.collectives.connected.load(); }); });
  const uint64_t signature = count << 24 | type << 16 | root << 8 | function;
  const size_t bytes = Bytes(count, type);
  group.launches.emplace_back([=, lost = lose_next.exchange(false)] {
    const bool captured = StandInCaptures(stream);
    comm->localPersistentRefs += static_cast<int>(captured);
    // A communicator's collectives run in the order of their launches, whatever their streams.
    StandInLaunch(stream, [=, turn = captured ? 0 : comm->launched++, number = std::optional<uint64_t>()]() mutable {
      if (comm->finished < turn) return false;
      if (!number) number = Begin(comm->Own().collectives, signature, from, bytes);
      const auto answers = [&](const Board::Rank& peer) { return Answers(peer.collectives, *number, signature); };
      if (lost || !comm->AllRanks(answers)) return false;
      const auto data_of = [&](int rank) {
        return comm->board->ranks[rank].collectives.posts[*number % kWindow].data.data();
      };
      if (function == kBroadcast) CopyIfSmall(to, data_of(root), bytes);
      for (int rank = 0; function == kAllGather && rank < comm->nRanks; ++rank) {
        CopyIfSmall(static_cast<char*>(to) + rank * bytes, data_of(rank), bytes);
      }
      comm->finished += static_cast<int>(!captured);
      return true;
    });
    ++comm->collOpCount;
    if (comm->localPersistentRefs == 0) ++comm->seqNumber[function];
  });
  return ncclGroupEndInternal();
}

ncclResult_t Transfer(ncclComm* comm, Posts& own, const Posts& theirs, const void* from, void* to, size_t bytes,
                      cudaStream_t stream) {
  Connect(comm, own, [&theirs] { return theirs.connected.load(); });
  group.stream = stream;
  group.transfers.emplace_back([=, &own, &theirs, number = std::optional<uint64_t>()]() mutable {
    if (!number) number = Begin(own, bytes, from, bytes);
    if (!Answers(theirs, *number, bytes)) return false;
    CopyIfSmall(to, theirs.posts[*number % kWindow].data.data(), bytes);
    return true;
  });
  return ncclGroupEndInternal();
}

template <typename... Functions>
auto CodeOf(Functions*... functions) {
  return std::array{reinterpret_cast<uint8_t*>(functions)...};
}

auto Operations() {
  return CodeOf(ncclGroupStart, ncclGroupEnd, ncclAllReduce, ncclReduce, ncclBcast, ncclBroadcast, ncclReduceScatter,
                ncclAllGather, ncclSend, ncclRecv);
}

ncclResult_t Send(const void* from, size_t bytes, int peer, ncclComm* comm, cudaStream_t stream) {
  return Transfer(comm, comm->Own().sends[peer], comm->board->ranks[peer].receives[comm->rank], from, nullptr, bytes,
                  stream);
}

ncclResult_t Receive(void* to, size_t bytes, int peer, ncclComm* comm, cudaStream_t stream) {
  return Transfer(comm, comm->Own().receives[peer], comm->board->ranks[peer].sends[comm->rank], nullptr, to, bytes,
                  stream);
}

}  // namespace

extern "C" {

void standInLoseNextCollective() { lose_next = true; }
void standInSpinInNextGroupEnd() { spin_next = true; }

void standInAwaitProbes() {
#ifdef __aarch64__
  constexpr uint32_t kBreakpoint = 0xd42000a0;  // brk #5
#else
  constexpr uint8_t kBreakpoint = 0xcc;
#endif
  const char* traced = std::getenv("HANG_TRACED");
  if (traced == nullptr || std::strcmp(traced, "1") != 0) return;
  for (const volatile uint8_t* code : Operations()) {
    while (*reinterpret_cast<const volatile decltype(kBreakpoint)*>(code) != kBreakpoint) usleep(10'000);
  }
}

// A breakpoint lives in a private copy of its page. Without the copy, the page is the file's again.
void standInDropInheritedProbes() {
  const size_t page = getpagesize();
  for (uint8_t* code : Operations()) madvise(code - reinterpret_cast<uintptr_t>(code) % page, page, MADV_DONTNEED);
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}
ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return ncclInvalidUsage;
  StandInWait([] { return !spin_next; });
  --group_depth;
  return ncclGroupEndInternal();
}

ncclResult_t ncclAllReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective(kAllReduce, from, to, count, type, 0, comm, stream);
}
ncclResult_t ncclReduce(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t, int root,
                        ncclComm_t comm, cudaStream_t stream) {
  return Collective(kReduce, from, to, count, type, root, comm, stream);
}
ncclResult_t ncclBcast(void* data, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  return Collective(kBroadcast, data, data, count, type, root, comm, stream);
}
ncclResult_t ncclBroadcast(const void* from, void* to, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective(kBroadcast, from, to, count, type, root, comm, stream);
}
ncclResult_t ncclReduceScatter(const void* from, void* to, size_t count, ncclDataType_t type, ncclRedOp_t,
                               ncclComm_t comm, cudaStream_t stream) {
  return Collective(kReduceScatter, from, to, count, type, 0, comm, stream);
}
ncclResult_t ncclAllGather(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective(kAllGather, from, to, count, type, 0, comm, stream);
}
ncclResult_t ncclSend(const void* from, size_t count, ncclDataType_t type, int peer, ncclComm_t comm,
                      cudaStream_t stream) {
  return Send(from, Bytes(count, type), peer, comm, stream);
}
ncclResult_t ncclRecv(void* to, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, cudaStream_t stream) {
  return Receive(to, Bytes(count, type), peer, comm, stream);
}

#if NCCL_VERSION_CODE >= 22800
ncclResult_t ncclAlltoAll(const void* from, void* to, size_t count, ncclDataType_t type, ncclComm_t comm,
                          cudaStream_t stream) {
  const size_t bytes = Bytes(count, type);
  ++group_depth;
  for (int peer = 0; peer < comm->nRanks; ++peer) {
    Send(static_cast<const char*>(from) + peer * bytes, bytes, peer, comm, stream);
    Receive(static_cast<char*>(to) + peer * bytes, bytes, peer, comm, stream);
  }
  --group_depth;
  return ncclGroupEndInternal();
}

// It waits for all ranks, at the end of a group of its own (dev_runtime.cc:1368).
ncclResult_t ncclCommWindowRegister(ncclComm_t comm, void* buffer, size_t, ncclWindow_t* window, int) {
  *window = static_cast<ncclWindow_t>(buffer);
  group.comm = comm;
  group.meetings.emplace_back([comm, count = ++comm->Own().windows] {
    return comm->AllRanks([&](const Board::Rank& peer) { return peer.windows >= count; });
  });
  return ncclGroupEndInternal();
}
#endif

}  // extern "C"

// A stand-in for NCCL, for ranks on one host. A call returns once its work is queued on the stream. There the work
// ends when every rank has begun the same work, and never if they differ. No data moves between ranks.
#include <fcntl.h>
#include <nccl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstdlib>
#include <cstring>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "stand_in.h"

namespace {

constexpr uint64_t kMagic = 0x0280028002800280;
constexpr int kMaxRanks = 8;
constexpr size_t kWindow = 64;

enum Function { kBroadcast, kReduce, kAllGather, kReduceScatter, kAllReduce, kFunctions };

// In memory that the ranks share.
struct Board {
  struct Rank {
    std::atomic<uint64_t> begun;
    std::atomic<size_t> splits;
    std::array<std::pair<int, int>, kWindow> colors_and_keys;
    std::array<std::atomic<uint64_t>, kWindow> signatures;
    std::array<std::atomic<uint64_t>, kMaxRanks> sends, receives;
  };
  std::atomic<int> joined;
  std::array<Rank, kMaxRanks> ranks;
};

}  // namespace

// The real one's names and order, at offsets of its own.
struct ncclComm {
  uint64_t startMagic = kMagic;
  std::array<char, 0x5000> channels{};
  uint64_t commHash = 0;
  int rank = 0;
  int nRanks = 0;
  int cudaDev = 0;
  int64_t busId = 0;
  int nNodes = 1;
  uint64_t collOpCount = 0;
  int localPersistentRefs = 0;
  std::array<uint64_t, kFunctions> seqNumber{};
  Board* board = nullptr;
  uint64_t endMagic = kMagic;
};

// The table that NCCL keeps from 2.24. Its symbols are local, so stripping takes them.
[[gnu::visibility("hidden")]] ncclComm** ncclComms = nullptr;
[[gnu::visibility("hidden")]] int nNcclComms = 0;

namespace {

std::atomic<bool> lose_next = false;
thread_local bool spin_next = false;
thread_local int group_depth = 0;
thread_local std::vector<std::function<void()>> grouped;
thread_local std::vector<std::function<bool()>> transfers;
thread_local cudaStream_t transfer_stream = nullptr;

// The sends and receives of one group are one kernel.
ncclResult_t Flush() {
  if (group_depth > 0) return ncclSuccess;
  for (const auto& launch : std::exchange(grouped, {})) launch();
  if (transfers.empty()) return ncclSuccess;
  StandInLaunch(transfer_stream, [steps = std::exchange(transfers, {})]() mutable {
    std::erase_if(steps, [](auto& step) { return step(); });
    return steps.empty();
  });
  return ncclSuccess;
}

ncclResult_t Collective(Function function, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                        cudaStream_t stream) {
  const uint64_t signature = count << 24 | type << 16 | root << 8 | function;
  grouped.emplace_back([=, lost = lose_next.exchange(false)] {
    StandInLaunch(stream, [=, board = comm->board, rank = comm->rank, size = comm->nRanks, n = comm->collOpCount] {
      board->ranks[rank].signatures[n % kWindow] = signature;
      board->ranks[rank].begun = n + 1;
      return !lost && std::all_of(board->ranks.begin(), board->ranks.begin() + size, [&](const Board::Rank& peer) {
        return peer.begun > n && peer.signatures[n % kWindow] == signature;
      });
    });
    ++comm->collOpCount;
    if (comm->localPersistentRefs == 0) ++comm->seqNumber[function];
  });
  return Flush();
}

ncclResult_t Transfer(std::atomic<uint64_t>& mine, std::atomic<uint64_t>& theirs, cudaStream_t stream) {
  transfer_stream = stream;
  transfers.emplace_back([&mine, &theirs, number = uint64_t{0}]() mutable {
    if (number == 0) number = ++mine;
    return theirs >= number;
  });
  return Flush();
}

ncclResult_t Join(ncclComm_t* out, int size, const ncclUniqueId& id, int rank) {
  auto* comm = *out = new ncclComm;
  static std::vector<ncclComm*> table;
  table.push_back(comm);
  ncclComms = table.data();
  nNcclComms = static_cast<int>(table.size());
  std::memcpy(&comm->commHash, id.internal, sizeof comm->commHash);
  comm->rank = rank;
  comm->nRanks = size;
  cudaGetDevice(&comm->cudaDev);
  comm->busId = int64_t{0x18 + comm->cudaDev} << 12;
  const char* folder = std::getenv("TMPDIR");
  const std::string path = std::string(folder != nullptr ? folder : "/tmp") + "/nccl-" + std::to_string(comm->commHash);
  const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (size > kMaxRanks || ftruncate(file, sizeof(Board)) != 0) return ncclSystemError;
  comm->board = static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  for (++comm->board->joined; comm->board->joined < size;) usleep(1000);
  unlink(path.c_str());
  return ncclSuccess;
}

}  // namespace

extern "C" {

void standInLoseNextCollective() { lose_next = true; }
void standInSpinInNextGroupEnd() { spin_next = true; }
void standInCaptureFromNowOn(ncclComm_t comm) { comm->localPersistentRefs = 1; }

ncclResult_t ncclGetVersion(int* version) {
  *version = NCCL_VERSION_CODE;
  return ncclSuccess;
}
ncclResult_t ncclGetUniqueId(ncclUniqueId* id) {
  std::random_device random;
  for (char& byte : id->internal) byte = static_cast<char>(random());
  return ncclSuccess;
}
ncclResult_t ncclCommInitRank(ncclComm_t* comm, int size, ncclUniqueId id, int rank) {
  return Join(comm, size, id, rank);
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t*) {
  return Join(comm, size, id, rank);
}
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* part, ncclConfig_t*) {
  Board::Rank& own = comm->board->ranks[comm->rank];
  const size_t split = own.splits;
  own.colors_and_keys.at(split) = {color, key};
  ++own.splits;
  int size = 0;
  int rank = 0;
  for (int peer = 0; peer < comm->nRanks; ++peer) {
    while (comm->board->ranks[peer].splits <= split) usleep(1000);
    const auto [their_color, their_key] = comm->board->ranks[peer].colors_and_keys[split];
    size += static_cast<int>(their_color == color);
    rank += static_cast<int>(their_color == color && std::pair(their_key, peer) < std::pair(key, comm->rank));
  }
  ncclUniqueId id{};
  const uint64_t hash = (comm->commHash * 31 + split) * 31 + color;
  std::memcpy(id.internal, &hash, sizeof hash);
  *part = nullptr;
  return color == NCCL_SPLIT_NOCOLOR ? ncclSuccess : Join(part, size, id, rank);
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t, ncclResult_t* error) { return *error = ncclSuccess; }
ncclResult_t ncclCommRegister(ncclComm_t, void* buffer, size_t, void** handle) {
  *handle = buffer;
  return ncclSuccess;
}
ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) {
  comm->startMagic = comm->endMagic = 0;  // Its memory is kept, so that the compiler keeps these stores.
  return ncclSuccess;
}
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->endMagic = comm->startMagic = 0;
  return ncclSuccess;
}
ncclResult_t ncclCommUserRank(ncclComm_t comm, int* rank) {
  *rank = comm->rank;
  return ncclSuccess;
}
ncclResult_t ncclCommCount(ncclComm_t comm, int* count) {
  *count = comm->nRanks;
  return ncclSuccess;
}
ncclResult_t ncclCommCuDevice(ncclComm_t comm, int* device) {
  *device = comm->cudaDev;
  return ncclSuccess;
}

ncclResult_t ncclGroupStart() {
  ++group_depth;
  return ncclSuccess;
}
ncclResult_t ncclGroupEnd() {
  if (group_depth == 0) return ncclInvalidUsage;
  StandInWait([] { return !spin_next; });
  --group_depth;
  return Flush();
}

ncclResult_t ncclAllReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective(kAllReduce, count, type, 0, comm, stream);
}
ncclResult_t ncclReduce(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t, int root, ncclComm_t comm,
                        cudaStream_t stream) {
  return Collective(kReduce, count, type, root, comm, stream);
}
ncclResult_t ncclBcast(void*, size_t count, ncclDataType_t type, int root, ncclComm_t comm, cudaStream_t stream) {
  return Collective(kBroadcast, count, type, root, comm, stream);
}
ncclResult_t ncclBroadcast(const void*, void*, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective(kBroadcast, count, type, root, comm, stream);
}
ncclResult_t ncclReduceScatter(const void*, void*, size_t count, ncclDataType_t type, ncclRedOp_t, ncclComm_t comm,
                               cudaStream_t stream) {
  return Collective(kReduceScatter, count, type, 0, comm, stream);
}
ncclResult_t ncclAllGather(const void*, void*, size_t count, ncclDataType_t type, ncclComm_t comm,
                           cudaStream_t stream) {
  return Collective(kAllGather, count, type, 0, comm, stream);
}
ncclResult_t ncclSend(const void*, size_t, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t stream) {
  return Transfer(comm->board->ranks[comm->rank].sends[peer], comm->board->ranks[peer].receives[comm->rank], stream);
}
ncclResult_t ncclRecv(void*, size_t, ncclDataType_t, int peer, ncclComm_t comm, cudaStream_t stream) {
  return Transfer(comm->board->ranks[comm->rank].receives[peer], comm->board->ranks[peer].sends[comm->rank], stream);
}

}  // extern "C"

// The stand-in's communicator. The files and lines that are cited here and beside it are those of NCCL v2.30.7-1.
#pragma once

#include <nccl.h>
#include <sys/types.h>

#include <array>
#include <atomic>
#include <functional>
#include <thread>
#include <utility>

constexpr uint64_t kMagic = 0x0280028002800280;
constexpr int kMaxRanks = 8;
constexpr size_t kWindow = 64;

enum Function { kBroadcast, kReduce, kAllGather, kReduceScatter, kAllReduce, kFunctions };

// The operations of one kind that a rank's GPU has begun. Their data is kept if it is small.
struct Posts {
  struct Post {
    std::atomic<uint64_t> signature;
    std::array<char, 2048> data;
  };
  std::atomic<bool> connected;
  std::atomic<uint64_t> begun;
  std::array<Post, kWindow> posts;
};

// In memory that the ranks share.
struct Board {
  struct Rank {
    std::atomic<pid_t> pid;
    std::atomic<bool> disconnected;
    std::atomic<size_t> splits, windows;
    std::array<std::pair<int, int>, kWindow> colors_and_keys;
    Posts collectives;
    std::array<Posts, kMaxRanks> sends, receives;
  };
  std::array<Rank, kMaxRanks> ranks;
};

// The real one's names and order (include/comm.h), at offsets of its own.
struct ncclComm {
  uint64_t startMagic = kMagic;
  std::array<char, 0x5000> channels{};
  uint64_t commHash = 0;
  int rank = 0;
  int nRanks = 0;
  int cudaDev = 0;
  int nvmlDev = 0;
  int64_t busId = 0;
  int nNodes = 1;
  uint64_t collOpCount = 0;
  std::atomic<ncclResult_t> asyncResult = ncclSuccess;
  int localPersistentRefs = 0;
  std::array<uint64_t, kFunctions> seqNumber{};
  Board* board = nullptr;
  bool blocking = true;
  uint64_t launched = 0;
  std::atomic<uint64_t> finished = 0;
  std::atomic<bool> aborted = false;
  std::thread proxy;
  uint64_t endMagic = kMagic;

  Board::Rank& Own() const { return board->ranks.at(rank); }
  bool AllRanks(const std::function<bool(const Board::Rank&)>& holds) const;
};

// Runs the job on a thread of its own. The caller of a blocking communicator polls for its end (group.cc:524), and that
// of another is told ncclInProgress (group.cc:857).
[[gnu::visibility("hidden")]] ncclResult_t RunAsyncJob(ncclComm* comm, std::function<void()> job);

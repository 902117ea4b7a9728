// How the stand-in's communicators begin and end.
#include "nccl_comm.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "stand_in.h"

// The table that NCCL keeps from 2.24. Its symbols are local, so stripping takes them.
[[gnu::visibility("hidden")]] ncclComm** ncclComms = nullptr;
[[gnu::visibility("hidden")]] int nNcclComms = 0;

bool ncclComm::AllRanks(const std::function<bool(const Board::Rank&)>& holds) const {
  return std::all_of(board->ranks.begin(), board->ranks.begin() + nRanks, holds);
}

ncclResult_t RunAsyncJob(ncclComm* comm, std::function<void()> job) {
  const auto done = std::make_shared<std::atomic<bool>>(false);
  if (!comm->blocking) comm->asyncResult = ncclInProgress;
  std::thread([=, job = std::move(job)] {
    job();
    comm->asyncResult = ncclSuccess;
    *done = true;
  }).detach();
  if (!comm->blocking) return ncclInProgress;
  while (!*done) usleep(100);
  return ncclSuccess;
}

namespace {

// It wakes twice a second (proxy.cc:1776), and lives until all ranks of the host have disconnected (proxy.cc:1769).
void ServeAsProxy(const ncclComm* comm) {
  const auto left = [](const Board::Rank& rank) {
    return rank.disconnected || !std::filesystem::exists("/proc/" + std::to_string(rank.pid) + "/exe");
  };
  while (!comm->aborted && !(comm->Own().disconnected && comm->AllRanks(left))) poll(nullptr, 0, 500);
}

// nvidia-smi's number for the device.
int NvmlIndex(int device) {
  const char* visible = std::getenv("CUDA_VISIBLE_DEVICES");
  return visible != nullptr && std::strlen(visible) > size_t{2} * device ? visible[size_t{2} * device] - '0' : device;
}

ncclComm* NewCommunicator(ncclComm_t* out, const ncclConfig_t* config) {
  auto* comm = *out = new ncclComm;
  static std::vector<ncclComm*> table;
  table.push_back(comm);
  ncclComms = table.data();
  nNcclComms = static_cast<int>(table.size());
  comm->blocking = config == nullptr || config->blocking != 0;
  cudaGetDevice(&comm->cudaDev);
  comm->nvmlDev = NvmlIndex(comm->cudaDev);
  comm->busId = int64_t{0x18 + comm->nvmlDev} << 12;
  return comm;
}

void Join(ncclComm* comm, int size, uint64_t hash, int rank) {
  comm->commHash = hash;
  comm->rank = rank;
  comm->nRanks = size;
  const std::filesystem::path path = std::filesystem::temp_directory_path() / ("nccl-" + std::to_string(hash));
  const int file = open(path.c_str(), O_RDWR | O_CREAT, 0600);
  if (size > kMaxRanks || ftruncate(file, sizeof(Board)) != 0) std::abort();
  comm->board = static_cast<Board*>(mmap(nullptr, sizeof(Board), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0));
  close(file);
  comm->Own().pid = getpid();
  while (!comm->AllRanks([](const Board::Rank& peer) { return peer.pid != 0; })) usleep(1000);
  unlink(path.c_str());
  comm->proxy = std::thread(ServeAsProxy, comm);
}

void Split(const ncclComm* whole, int color, int key, ncclComm* part) {
  const size_t split = whole->Own().splits;
  whole->Own().colors_and_keys.at(split) = {color, key};
  ++whole->Own().splits;
  int size = 0;
  int rank = 0;
  for (int peer = 0; peer < whole->nRanks; ++peer) {
    while (whole->board->ranks[peer].splits <= split) usleep(1000);
    const auto [their_color, their_key] = whole->board->ranks[peer].colors_and_keys[split];
    size += static_cast<int>(their_color == color);
    rank += static_cast<int>(their_color == color && std::pair(their_key, peer) < std::pair(key, whole->rank));
  }
  if (part != nullptr) Join(part, size, (whole->commHash * 31 + split) * 31 + color, rank);
}

ncclResult_t InitRank(ncclComm_t* out, int size, const ncclUniqueId& id, int rank, const ncclConfig_t* config) {
  uint64_t hash = 0;
  std::memcpy(&hash, id.internal, sizeof hash);
  ncclComm* comm = NewCommunicator(out, config);
  return RunAsyncJob(comm, [=] { Join(comm, size, hash, rank); });
}

// Freeing a communicator joins its proxy thread (init.cc:284).
ncclResult_t Free(ncclComm* comm) {
  comm->Own().disconnected = true;
  if (comm->proxy.joinable()) comm->proxy.join();
  comm->startMagic = comm->endMagic = 0;  // Its memory is kept, so that the compiler keeps these stores.
  return ncclSuccess;
}

}  // namespace

extern "C" {

void standInCaptureFromNowOn(ncclComm_t comm) { comm->localPersistentRefs = 1; }
void standInFailNetwork(ncclComm_t comm) { comm->asyncResult = ncclRemoteError; }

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
  return InitRank(comm, size, id, rank, nullptr);
}
ncclResult_t ncclCommInitRankConfig(ncclComm_t* comm, int size, ncclUniqueId id, int rank, ncclConfig_t* config) {
  return InitRank(comm, size, id, rank, config);
}
ncclResult_t ncclCommSplit(ncclComm_t comm, int color, int key, ncclComm_t* out, ncclConfig_t* config) {
  *out = nullptr;
  ncclComm* part = color == NCCL_SPLIT_NOCOLOR ? nullptr : NewCommunicator(out, config);
  return RunAsyncJob(part != nullptr ? part : comm, [=] { Split(comm, color, key, part); });
}
ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t* error) {
  *error = comm->asyncResult;
  return ncclSuccess;
}
ncclResult_t ncclCommRegister(ncclComm_t, void* buffer, size_t, void** handle) {
  *handle = buffer;
  return ncclSuccess;
}
ncclResult_t ncclCommDeregister(ncclComm_t, void*) { return ncclSuccess; }
ncclResult_t ncclCommFinalize(ncclComm_t) { return ncclSuccess; }
ncclResult_t ncclCommDestroy(ncclComm_t comm) { return Free(comm); }
ncclResult_t ncclCommAbort(ncclComm_t comm) {
  comm->aborted = true;
  return Free(comm);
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

}  // extern "C"

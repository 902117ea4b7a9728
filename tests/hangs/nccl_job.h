// What the cases that call NCCL directly share. They run on the GPU stand-in.
#pragma once

#include <nccl.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <vector>

#include "hang.h"
#include "stand_in.h"

// Collectives of this many elements do not fit into NCCL's buffers, so they cannot finish if the ranks differ.
constexpr size_t kLarge = 1 << 22;

struct Rank {
  int number = 0;
  std::array<ncclComm_t, 2> communicators{};
  cudaStream_t stream = nullptr;
  std::vector<float> data = std::vector<float>(2 * kLarge);

  void AllReduce(size_t count = 1, int communicator = 0) {
    ncclAllReduce(data.data(), data.data(), count, ncclFloat, ncclSum, communicators.at(communicator), stream);
  }
};

// Forks the ranks, which each take a few steps together and then run `main`.
inline int Launch(int size, void (*main)(Rank&)) {
  // Making an id starts a thread, which a later fork could catch with one of NCCL's locks held. So rank 0 makes them.
  struct Shared {
    std::array<ncclUniqueId, 2> ids;
    std::atomic<bool> made;
  };
  auto& [ids, made] =
      *new (mmap(nullptr, sizeof(Shared), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)) Shared{};
  for (Rank rank; rank.number < size; ++rank.number) {
    if (fork() != 0) continue;
    standInDropInheritedProbes();
    if (rank.number == 0) {
      for (ncclUniqueId& id : ids) ncclGetUniqueId(&id);
      made = true;
    }
    while (!made) usleep(1000);
    cudaSetDevice(rank.number);
    cudaStreamCreate(&rank.stream);
    for (size_t i = 0; i < ids.size(); ++i) ncclCommInitRank(&rank.communicators.at(i), size, ids.at(i), rank.number);
    standInAwaitProbes();
    for (int step = 0; step < 30; ++step) {
      rank.AllReduce(64, step % 2);
      cudaStreamSynchronize(rank.stream);
    }
    main(rank);
    _exit(0);
  }
  while (wait(nullptr) > 0) continue;
  return 0;
}

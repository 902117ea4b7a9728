// Waits for a descriptor: reads, writes, and poll, select and epoll.
#pragma once

#include <optional>
#include <vector>

#include "runtimes/ipc/descriptors.h"
#include "runtimes/runtime.h"

namespace torchbpf {

struct Polled {
  int fd;
  Direction direction;
};

std::optional<SeenWait> TransferWait(const Readings& readings, const ThreadView& thread);
std::optional<SeenWait> PollWait(const Readings& readings, const ThreadView& thread);

// For a thread that is in epoll_wait.
std::vector<Polled> PolledByEpoll(const ThreadView& thread);

// For a pipe, a socket or a terminal, however the thread waits for it.
SeenWait DescriptorWait(const Readings& readings, const ThreadView& thread, const file_record& file,
                        Direction direction);

}  // namespace torchbpf

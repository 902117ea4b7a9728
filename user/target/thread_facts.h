// One thread at one moment, whatever told us of it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "target/memory.h"
#include "torchbpf/records.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

struct ThreadFacts {
  int pid = 0;
  int tid = 0;
  int parent_pid = 0;
  int local_pid = 0;  // These two are as the thread's own PID namespace has them.
  int local_tid = 0;
  uint32_t pid_namespace = 0;
  std::string name;
  ThreadState state = ThreadState::kRunning;
  bool ended = false;   // A zombie, or on its way to being one.
  int exit_code = 0;    // As wait() gives it.
  bool forked = false;  // Its process has not called exec since the fork that made it.

  Nanos start_ns = 0;
  Nanos process_start_ns = 0;
  uint64_t exec_count = 0;  // Changes with each exec.
  uint64_t code_pages = 0;  // Changes when a library is loaded or unloaded.
  uint64_t switches = 0;    // Context switches.
  uint64_t sleeps = 0;      // The voluntary ones of those.
  Nanos cpu_ns = 0;
  uint64_t io_bytes = 0;
  Nanos asleep_ns = 0;  // A lower bound.

  int64_t syscall = -1;  // The one that it sleeps in, or is queued for a CPU in.
  user_registers registers{};
  std::optional<Address> tls_base;
  std::optional<Address> exit_futex;  // The kernel clears it when the thread exits, which is what a join waits for.

  // What probes have seen. All zeros where there have been none.
  thread_history history{};
  futex_history futex{};  // Of the address in the first syscall argument.

  uint32_t uid = 0;  // The real one.
};

}  // namespace torchbpf

// What a thread can wait for. A new kind is one value with its comment, and one row.
//
// tools/doc_tables.py makes the table in docs/support.md from both. A comment says what is awaited. It may go on with a
// sentence that begins "Ended by", and with one that begins "A stall" where the row's outlook does not tell it all.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class WaitKind {
  // A mutex of any kind, also a `PyMutex` or a critical section of free-threaded Python. Ended by its owner, if that is
  // recorded.
  kMutex,
  // A read-write lock. Ended by its writer, or as a guess the threads whose stacks hold its address.
  kRwlock,
  // A spin lock.
  kSpinLock,
  // The dynamic loader's lock. Ended by its owner.
  kLoaderLock,
  // The lock of a stdio stream. Ended by its owner.
  kStdioLock,
  // An internal lock of glibc, such as malloc's.
  kLibcLock,
  // `pthread_once` or `call_once`. Ended by the thread that is inside the initialiser.
  kOnce,
  // A static initialiser. Ended by the thread that is inside it.
  kStaticGuard,
  // Any other futex. Ended by the threads that usually wake it, if torchbpf was watching before the hang.
  kFutex,

  // A thread or an asyncio task to end. Ended by that thread or task.
  kJoin,
  // A future, or a pool's result. Ended by the worker that has the task, or a thread whose code can complete it. A
  // stall at the threshold, except for a `std::future` with a timeout.
  kFuture,
  // A condition variable. Ended by a thread whose Python code can notify it, or those that usually do.
  kCondition,
  // A semaphore. Ended by those that are inside `with` on it.
  kSemaphore,
  // A barrier, also that of `rpc.shutdown()` or `MPI_Finalize`. Ended by the others that have to reach it.
  kBarrier,

  // The GIL, or a stop-the-world pause of free-threaded Python. Ended by its holder, or the threads that have not
  // stopped.
  kGil,
  // A `Lock` of `threading` or asyncio. Ended by whoever is inside `with` on it, or else has code that acquires it.
  kLock,
  // An `RLock`, or an extension's re-entrant lock such as h5py's. Ended by its owner.
  kRlock,
  // The lock of a buffered Python file. Ended by its owner.
  kFileBufferLock,
  // The lock of an import. Ended by its owner.
  kImportLock,
  // A lock of `multiprocessing`. Ended by its owner. A stall at the threshold, except in `Queue.get`.
  kProcessLock,
  // An `Event`. Ended by whoever has code that can set it.
  kEvent,
  // An item from a queue. Ended by whoever has code that can put one.
  kQueueGet,
  // Room in a queue. Ended by whoever has code that can take an item.
  kQueuePut,
  // A queue's `join()`. Ended by whoever has code that calls `task_done()`.
  kQueueJoin,
  // The interpreter's shutdown. Ended by the threads that are not daemons.
  kShutdown,
  // An answer on standard input. A stall if nothing moves and no terminal shows the prompt.
  kPrompt,
  // The next try of a call that keeps failing. A stall if nothing moves.
  kRetry,
  // A pool that is polled, as by joblib, or an awaited call in an executor. Ended by the busy workers. A stall if
  // nothing moves.
  kPoolWork,
  // A call through a manager's proxy. Ended by the manager's thread that serves it. A stall if nothing moves.
  kProxyCall,
  // An event loop that a blocking call holds up. Ended by the loop's thread. A stall at the threshold, unless the task
  // is a library's or awaits another.
  kEventLoop,
  // An asyncio future. Ended by code that can complete it, or the socket whose callback does. A stall if nothing
  // alive could end it.
  kAwait,

  // `ray.get`, `ray.wait` or a call of `torch.distributed.rpc`. Ended by the thread that runs the call, or those that
  // keep its callee busy. A stall if nothing moves.
  kRemoteCall,
  // A ZeroMQ message, or the reply of vLLM's engine. Ended by the processes at the other end. A stall at the threshold
  // for a send, and for a reply if nothing moves.
  kMessage,
  // The `MessageQueue` of vLLM, or shared memory that a Python loop polls. Ended by the other processes that use it. A
  // stall at the threshold for vLLM's writer, and for its reply if nothing moves.
  kSharedMemory,
  // A file to appear, in a loop that polls for it.
  kFilePoll,

  // A sleep to end.
  kSleep,
  // A signal.
  kSignal,
  // A new connection.
  kAccept,
  // `poll`, `select` or `epoll`. Ended by the processes that hold the other ends.
  kPoll,
  // A new process to start.
  kVfork,
  // A child process to end, also in a loop that polls it. Ended by the child's main thread.
  kChild,
  // Storage, or the opening of a file. A stall at the threshold for a read, a write or an uninterruptible sleep.
  kIo,
  // Data from a pipe. Ended by the process at the other end. A stall if it is a child's output and nothing moves.
  kPipeRead,
  // Room in a pipe. Ended by the process at the other end, or its thread that has the pipe.
  kPipeWrite,
  // Data from a socket, or a connection that is being made. Ended by the process at the other end. A stall if the job
  // has opened the TCP connection and nothing moves.
  kSocketRead,
  // Room in a socket. Ended by the process at the other end.
  kSocketWrite,
  // Input from a terminal or another character device.
  kDeviceRead,
  // Room in a terminal or another character device.
  kDeviceWrite,
  // A lock of `flock` or `fcntl`, blocking or polled. Ended by its holder.
  kFileLock,
  // A lock file to go away, in a loop that polls for it. Ended by the process that keeps it open, if any.
  kLockFile,

  // An OpenMP barrier. Ended by the team's other threads.
  kOpenmpBarrier,
  // An OpenMP lock or critical section.
  kOpenmpLock,
  // The next OpenMP region.
  kOpenmpPool,

  // A `backward()` to end. Ended by the autograd worker that runs the graph.
  kBackward,
  // The next autograd node to run.
  kAutogradQueue,
  // A DataLoader's next batch. Ended by the worker that was given that batch.
  kLoaderBatch,
  // The indices of a DataLoader worker's next batch.
  kLoaderIndices,
  // A collective of Gloo, NCCL or MPI. Ended by the ranks that have not got that far.
  kCollective,
  // The callback of a finished Gloo collective. Ended by the thread that runs it.
  kCollectiveCallback,
  // A `send` between ranks. Ended by the peer.
  kSend,
  // A `recv` between ranks. Ended by the peer.
  kRecv,
  // A key in a store, `init_process_group`, `new_group` or torchrun's rendezvous. Ended by the ranks that have not
  // joined.
  kStore,
  // The next operation for a worker thread of Gloo.
  kGlooWorker,

  // The GPU. Ended by whoever holds up the rank's oldest unfinished operation. A stall if one call passes the
  // threshold.
  kGpu,
  // The GPU's driver to start. A stall if one call passes the threshold.
  kGpuDriver,
  // A call into NCCL to return. Ended by the ranks that it needs. A stall if one call passes the threshold.
  kNcclCall,
  // A group to be destroyed or aborted. Ended by the ranks that still use it. A stall if nothing moves.
  kNcclDestroy,
  // The next round of PyTorch's NCCL watchdog.
  kWatchdog,

  // What a rule describes, such as a gRPC call or a free connection of a pool. Ended by those that the rule names. A
  // stall if the rule expects an answer and nothing moves.
  kCustom,
};

// What a long wait means.
enum class Outlook {
  kVaries,         // The kind does not tell. The runtime that recognises the wait sets `must_end` and `idle`.
  kMustEnd,        // A wait for an answer, which can start a stall.
  kMayLast,        // It only extends a chain or closes a cycle.
  kIdle,           // A wait for work to arrive.
  kIdleInLibrary,  // Like kMayLast, but this is how a library's own thread waits for work.
};

struct WaitKindRow {
  WaitKind value{};
  const char* name = "";
  Outlook outlook = Outlook::kVaries;
  const char* advice = "";      // Its code, for a resource that brings none of its own.
  const char* label = nullptr;  // In a flame graph, where the name with spaces will not do.
};

inline constexpr auto kWaitKinds = std::to_array<WaitKindRow>({
    {WaitKind::kMutex, "mutex", Outlook::kMustEnd},
    {WaitKind::kRwlock, "rwlock", Outlook::kMustEnd},
    {WaitKind::kSpinLock, "spin_lock", Outlook::kMustEnd, "spin_lock_has_no_owner"},
    {WaitKind::kLoaderLock, "loader_lock", Outlook::kMustEnd, "loader_lock_held"},
    {WaitKind::kStdioLock, "stdio_lock", Outlook::kMustEnd},
    {WaitKind::kLibcLock, "libc_lock", Outlook::kMustEnd, "libc_lock_has_no_owner"},
    {WaitKind::kOnce, "once", Outlook::kMustEnd, "initializer_waits"},
    {WaitKind::kStaticGuard, "static_guard", Outlook::kMustEnd, "initializer_waits"},
    {WaitKind::kFutex, "futex", Outlook::kIdleInLibrary},
    {WaitKind::kJoin, "join", Outlook::kMayLast},
    {WaitKind::kFuture, "future", Outlook::kVaries},
    {WaitKind::kCondition, "condition", Outlook::kIdleInLibrary},
    {WaitKind::kSemaphore, "semaphore", Outlook::kIdleInLibrary},
    {WaitKind::kBarrier, "barrier", Outlook::kIdleInLibrary},
    {WaitKind::kGil, "gil", Outlook::kMustEnd, "release_the_gil", "GIL"},
    {WaitKind::kLock, "lock", Outlook::kMustEnd},
    {WaitKind::kRlock, "rlock", Outlook::kMustEnd},
    {WaitKind::kFileBufferLock, "file_buffer_lock", Outlook::kMustEnd},
    {WaitKind::kImportLock, "import_lock", Outlook::kMustEnd, "import_lock_held"},
    {WaitKind::kProcessLock, "process_lock", Outlook::kVaries},
    {WaitKind::kEvent, "event", Outlook::kIdleInLibrary},
    {WaitKind::kQueueGet, "queue_get", Outlook::kIdle},
    {WaitKind::kQueuePut, "queue_put", Outlook::kIdleInLibrary},
    {WaitKind::kQueueJoin, "queue_join", Outlook::kIdleInLibrary},
    {WaitKind::kShutdown, "shutdown", Outlook::kMayLast},
    {WaitKind::kPrompt, "prompt", Outlook::kIdle},
    {WaitKind::kRetry, "retry", Outlook::kMayLast},
    {WaitKind::kPoolWork, "pool_work", Outlook::kMayLast},
    {WaitKind::kProxyCall, "proxy_call", Outlook::kMayLast},
    {WaitKind::kEventLoop, "event_loop", Outlook::kVaries},
    {WaitKind::kAwait, "await", Outlook::kVaries},
    {WaitKind::kRemoteCall, "remote_call", Outlook::kMayLast},
    {WaitKind::kMessage, "message", Outlook::kVaries},
    {WaitKind::kSharedMemory, "shared_memory", Outlook::kVaries},
    {WaitKind::kFilePoll, "file_poll", Outlook::kIdle},
    {WaitKind::kSleep, "sleep", Outlook::kIdle},
    {WaitKind::kSignal, "signal", Outlook::kIdle},
    {WaitKind::kAccept, "accept", Outlook::kIdle},
    {WaitKind::kPoll, "poll", Outlook::kIdle},
    {WaitKind::kVfork, "vfork", Outlook::kIdle},
    {WaitKind::kChild, "child", Outlook::kMayLast},
    {WaitKind::kIo, "io", Outlook::kVaries},
    {WaitKind::kPipeRead, "pipe_read", Outlook::kIdle},
    {WaitKind::kPipeWrite, "pipe_write", Outlook::kMustEnd, "pipe_not_read"},
    {WaitKind::kSocketRead, "socket_read", Outlook::kVaries},
    {WaitKind::kSocketWrite, "socket_write", Outlook::kMustEnd, "socket_not_read"},
    {WaitKind::kDeviceRead, "device_read", Outlook::kIdle},
    {WaitKind::kDeviceWrite, "device_write", Outlook::kMustEnd},
    {WaitKind::kFileLock, "file_lock", Outlook::kMustEnd},
    {WaitKind::kLockFile, "lock_file", Outlook::kMustEnd},
    {WaitKind::kOpenmpBarrier, "openmp_barrier", Outlook::kMayLast},
    {WaitKind::kOpenmpLock, "openmp_lock", Outlook::kMustEnd},
    {WaitKind::kOpenmpPool, "openmp_pool", Outlook::kIdle},
    {WaitKind::kBackward, "backward", Outlook::kMayLast},
    {WaitKind::kAutogradQueue, "autograd_queue", Outlook::kIdle},
    {WaitKind::kLoaderBatch, "loader_batch", Outlook::kMustEnd, "", "DataLoader"},
    {WaitKind::kLoaderIndices, "loader_indices", Outlook::kIdle},
    {WaitKind::kCollective, "collective", Outlook::kMustEnd},
    {WaitKind::kCollectiveCallback, "collective_callback", Outlook::kMustEnd},
    {WaitKind::kSend, "send", Outlook::kMustEnd},
    {WaitKind::kRecv, "recv", Outlook::kMustEnd},
    {WaitKind::kStore, "store", Outlook::kMustEnd},
    {WaitKind::kGlooWorker, "gloo_worker", Outlook::kIdle},
    {WaitKind::kGpu, "gpu", Outlook::kVaries, "", "GPU"},
    {WaitKind::kGpuDriver, "gpu_driver", Outlook::kVaries, "", "GPU driver"},
    {WaitKind::kNcclCall, "nccl_call", Outlook::kVaries},
    {WaitKind::kNcclDestroy, "nccl_destroy", Outlook::kVaries},
    {WaitKind::kWatchdog, "watchdog", Outlook::kIdle},
    {WaitKind::kCustom, "custom", Outlook::kVaries},
});
static_assert(IsInEnumOrder(kWaitKinds));
constexpr const auto& TableOf(WaitKind /*unused*/) { return kWaitKinds; }

// Whether it is for something that a thread takes, holds and releases.
inline bool IsLock(const OpenEnum<WaitKind>& kind) {
  using enum WaitKind;
  return kind.IsOneOf({kMutex, kRwlock, kSpinLock, kLoaderLock, kStdioLock, kLibcLock, kGil, kLock, kRlock,
                       kFileBufferLock, kImportLock, kProcessLock, kFileLock, kOpenmpLock});
}

inline std::string LabelOf(const OpenEnum<WaitKind>& kind) {
  if (kind.row().label != nullptr) return kind.row().label;
  std::string label = kind.name();
  std::ranges::replace(label, '_', ' ');
  return label;
}

}  // namespace torchbpf

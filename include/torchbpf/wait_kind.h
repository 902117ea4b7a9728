// What a thread can wait for. A new kind is one value, one row, and a mention in docs/formats.md.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class WaitKind {
  // The C and C++ libraries.
  kMutex,
  kRwlock,
  kSpinLock,
  kLoaderLock,
  kStdioLock,
  kLibcLock,
  kOnce,
  kStaticGuard,
  kFutex,
  // In any language.
  kJoin,
  kFuture,
  kCondition,
  kSemaphore,
  kBarrier,
  // Python.
  kGil,
  kLock,
  kRlock,
  kFileBufferLock,
  kImportLock,
  kProcessLock,
  kEvent,
  kQueueGet,
  kQueuePut,
  kQueueJoin,
  kShutdown,
  kPrompt,
  kRetry,
  kPoolWork,
  kProxyCall,
  kEventLoop,
  kAwait,
  // Between processes.
  kRemoteCall,
  kMessage,
  kSharedMemory,
  kFilePoll,
  // The kernel.
  kSleep,
  kSignal,
  kAccept,
  kPoll,
  kVfork,
  kChild,
  kIo,
  kPipeRead,
  kPipeWrite,
  kSocketRead,
  kSocketWrite,
  kDeviceRead,
  kDeviceWrite,
  kFileLock,
  kLockFile,
  // OpenMP.
  kOpenmpBarrier,
  kOpenmpLock,
  kOpenmpPool,
  // PyTorch.
  kBackward,
  kAutogradQueue,
  kLoaderBatch,
  kLoaderIndices,
  kCollective,
  kCollectiveCallback,
  kSend,
  kRecv,
  kStore,
  kGlooWorker,
  // GPUs.
  kGpu,
  kGpuDriver,
  kNcclCall,
  kNcclDestroy,
  kWatchdog,
  // A rule file has described it.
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

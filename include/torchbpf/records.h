// What the BPF programs hand to user space. Both sides compile this file.
#pragma once

#ifndef __bpf__
#include <linux/types.h>
#endif

#include "torchbpf/arch.h"

// NOLINTBEGIN(modernize-avoid-c-arrays): also compiled as C.

enum {
  MAX_WAKERS = 4,
  POLLED_PATH_SIZE = 192,
  STACK_PAGE_SIZE = 4096,
  STACK_SAMPLE_PAGES = 8,
  CALL_ARGUMENTS = 8,
  // Of a deeper stack, half are its innermost frames. The other half are its outermost, and are filled as a ring.
  MAX_PYTHON_FRAMES = 128,
  MAX_PYTHON_DEPTH = 512,
  PYTHON_FRAME_HEAD = 128,  // The fields of a frame that are copied lie within so many bytes of its start.
  MAX_COMPUTING_RANGES = 4,
};

// A probe is attached, counted and budgeted as one. Those of the runtimes are numbered on from these when they are
// loaded, and each finds its number in the top byte of its cookie.
enum { PROBE_SYSCALLS = 0, PROBE_WAKEUPS = 1, MAX_PROBES = 32, PROBE_NUMBER_SHIFT = 56 };

enum counter_id {
  COUNTER_LOST_PROCESSES = MAX_PROBES,
  COUNTER_LOST_EXITS,
  COUNTER_LOST_RECORDS,
  COUNTER_LOST_WAITS,
  COUNTER_COUNT
};

enum thread_flag {
  THREAD_ON_CPU = 1,
  THREAD_FORKED = 2,  // Its process has not called exec since the fork that made it.
  THREAD_EXITING = 4,
  THREAD_FROZEN = 8,
};

// How a thread found a file missing or taken. A higher value is better evidence that the file is a lock.
enum file_check {
  FILE_CHECK_NONE,
  FILE_CHECK_MISSING,
  FILE_CHECK_EXISTS,
  FILE_CHECK_CREATE_FAILED,
  FILE_CHECK_LOCK_FAILED,
  FILE_CHECK_ERROR  // No check, but a call that fails for a reason that waiting does not cure.
};

struct user_registers {
  __u64 value[REGISTER_COUNT];
};

// The file check that a thread keeps repeating with the same result.
struct file_poll {
  __u64 hash;
  __u64 first_ns;
  __u64 last_ns;
  __u64 sleeps_at_last;
  __u64 inode;  // For FILE_CHECK_LOCK_FAILED. For FILE_CHECK_ERROR it is the error's number.
  union {
    __u32 device;  // Likewise, in the kernel's encoding.
    __s32 folder;  // For the other checks: the descriptor that `path` is relative to, or AT_FDCWD.
  };
  __u16 check;  // enum file_check
  __u16 rank;   // How likely it is to be a lock.
  __u64 count;
  char path[POLLED_PATH_SIZE];
};

// The instructions that follow a thread's system calls. 0 where none is known.
struct poll_sites {
  __u64 check;  // That of its file_poll.
  __u64 sleep;  // Its latest.
};

// What the probes have seen of one thread.
struct thread_history {
  __u64 autograd_steps;  // Hits on either autograd probe.
  __u64 sleeps;
  struct file_poll poll;
  struct poll_sites sites;
  __u64 entered;  // Between two breakpoints: the number of the system call, plus 1.
};

// What the probes have seen of one futex.
struct futex_history {
  __u64 satisfied;  // Sleeps that another thread has ended, and not a timeout or a signal.
  __u32 waker_tid[MAX_WAKERS];
  __u32 waker_count[MAX_WAKERS];
  __u64 other_wakes;  // By threads for which there was no slot.
};

// One thread, now. Ids are those of the tracer's PID namespace, except the local ones: the thread's own.
struct thread_record {
  __u32 pid;
  __u32 tid;
  __u32 parent_pid;
  __u32 local_pid;
  __u32 local_tid;
  __u32 pid_namespace;
  __u32 state;
  __u32 exit_state;
  __u32 flags;  // enum thread_flag
  __s32 exit_code;
  __u32 uid;  // The real one, as the host's user namespace has it.
  __u32 padding;
  __s64 syscall;
  __u64 start_ns;
  __u64 process_start_ns;
  __u64 exec_count;
  __u64 code_pages;  // Changes when a library is loaded or unloaded.
  __u64 switches;
  __u64 sleeps;  // The voluntary ones of those.
  __u64 cpu_ns;
  __u64 io_bytes;
  __u64 asleep_ns;  // A lower bound; 0 where the kernel cannot tell.
  __u64 tls_base;   // Its pthread_t, next to which its static TLS lies.
  __u64 clear_child_tid;
  struct user_registers registers;
  struct thread_history history;
  struct futex_history futex;  // Of the address in the first syscall argument.
  char comm[16];
};

enum scan_flag { SCAN_WATCHED = 1, SCAN_ASLEEP = 2 };

// The little of a thread that shows whether it moves. For a process that is not watched there is one, with no more
// than tells whether it has loaded code.
struct scan_record {
  __u32 pid;
  __u32 tid;
  __u32 flags;  // enum scan_flag
  __s32 syscall;
  __u64 code;    // Changes with an exec, and when a library is loaded.
  __u64 sleeps;  // Voluntary context switches.
  __u64 cpu_ns;
  __u64 place;    // A hash of where it sleeps, and on what.
  __u64 timeout;  // The fourth argument of its syscall.
};

// Who has lately sent a process a signal that asks or forces it to end. Its own signals do not count.
enum ended_by {
  ENDED_BY_JOB = 1,  // A process that is watched.
  ENDED_BY_OTHER = 2,
};

struct exit_record {
  __u32 pid;
  __u32 tid;
  __u32 parent_pid;
  __u32 local_tid;
  __u32 pid_namespace;
  __s32 exit_code;
  __u32 last_thread;
  __u16 out_of_memory;  // The kernel has killed its process for that.
  __u16 ended_by;       // enum ended_by
  __u64 time_ns;
  __u64 tls_base;
  char comm[16];
};

enum file_flag {
  FILE_READABLE = 1,
  FILE_WRITABLE = 2,
  FILE_UNDELIVERED = 4,    // A TCP connection with data that its peer has not acknowledged.
  FILE_OF_UNWATCHED = 8,   // Of a process that is not watched, but holds an end of one of the job's pipes or sockets.
  FILE_UNANSWERED = 16,    // A TCP connection on which at least two tries in a row have had no answer.
  FILE_REST_SKIPPED = 32,  // No descriptor, but a mark that its process has more than are listed.
  FILE_WAS_READ = 64,      // A pipe from which a page is known to have been read.
};

// One open descriptor.
struct file_record {
  __u32 pid;
  __u32 fd;
  __u32 mode;   // As in st_mode.
  __u32 flags;  // enum file_flag
  __u64 inode;
  __u64 peer_inode;  // Of the other end of a unix socket.
  __u64 drained;     // Changes when data is taken out of a pipe, or out of a socket's send buffer.
  __u64 sent;        // These two count the bytes of a TCP connection. For a regular file, the first is its size.
  __u64 received;
  __u32 device;
  __u32 net_namespace;  // The fields from here on are for stream sockets.
  __u16 family;
  __u16 state;
  __u16 local_port;
  __u16 remote_port;
  __u8 local_address[16];  // IPv4 is mapped into IPv6.
  __u8 remote_address[16];
};

// Begins each record in the ring buffer that all probes share.
struct probe_header {
  __u32 probe;
  __u32 pid;
  __u32 tid;
  __u32 padding;
};

// Where the kernel cannot attach a cookie to a probe, a map has it under this.
struct probe_key {
  __u64 pid;
  __u64 address;
};

// The registers and the top of the stack of a running thread, taken at one instant.
struct stack_sample {
  __u32 tid;
  __u32 size;
  __u64 address;  // Of data[0].
  struct user_registers registers;
  __u8 data[STACK_SAMPLE_PAGES * STACK_PAGE_SIZE];
};

// Where a thread was when it left the CPU. Any other value is a hash of its stack pointer and its instruction.
enum off_cpu_key { KEY_BEFORE_RECORDING, KEY_PREEMPTED, KEY_RUNNING, KEY_YIELDING };

enum rival_kind { RIVAL_NONE, RIVAL_IN_JOB, RIVAL_OUTSIDE };

// A thread's time off the CPU. It has no end yet in the map of threads.
struct off_cpu_record {
  __u32 pid;
  __u32 tid;
  __u64 key;
  __u64 start_ns;
  __u64 end_ns;
  __u64 woken_ns;  // This and the next three are known only while wake-ups are followed.
  __s32 syscall;
  __u32 waker;  // 0 unless it is a thread of the job.
  __s32 waker_syscall;
  __u32 rival;  // enum rival_kind: who had the CPU just before it got it.
  __u32 rival_pid;
  __u32 padding;
  char rival_name[16];
};

struct nccl_call_time {
  __u32 pid;
  __u32 padding;
  __u64 time_ns;
};

struct off_cpu_state {
  struct off_cpu_record wait;  // Its start is 0 while the thread runs.
  __u64 sleeps_sampled_until;  // These two ration the copies of its stack.
  __u64 preemptions_sampled_until;
};

struct address_range {
  __u64 start;
  __u64 end;
};

// How to follow one thread's Python frames.
struct python_walk {
  __u64 state;
  __s32 state_frame;   // The offset of the pointer to the innermost frame, or to what holds that.
  __s32 in_holder;     // Negative if there is no such holder.
  __s32 state_cframe;  // 0 in versions that have none.
  __s32 previous;
  __s32 code;
  __s32 instruction;
  __s32 kind;
  __s32 head_size;  // Up to the end of the last of those four.
  __u64 collecting_field;
  // These three find the state of a thread that has started since the last inspection.
  __u64 states_field;
  __s32 state_next;
  __s32 state_ident;
  // Code that never waits. A timer that finds the thread there copies only its Python frames. A first range
  // that starts at 0 says that no native stack of the process is of interest.
  struct address_range computing[MAX_COMPUTING_RANGES];
};

#define PYTHON_FRAME_SLOT(depth) \
  ((depth) < MAX_PYTHON_FRAMES / 2 ? (depth) : MAX_PYTHON_FRAMES / 2 + (depth) % (MAX_PYTHON_FRAMES / 2))

struct python_frame {
  __u64 previous;
  __u64 code;
  __u64 instruction;
  __u64 kind;
};

// A thread as it leaves the CPU, or as a timer finds it running. The pages of its stack follow.
struct profile_sample {
  __u32 pid;
  __u32 tid;
  __u64 key;
  __u64 time_ns;
  __s64 syscall;
  __u64 stack_address;
  __u32 stack_size;
  __u16 python_depth;
  __u8 collecting;   // Python's garbage collector is at work.
  __u8 writes_file;  // It is in a large write to a regular file.
  __u64 cframe;
  __u64 innermost_frame;
  struct user_registers registers;
  __u8 scratch[PYTHON_FRAME_HEAD + 8];  // Older kernels let no program index its own stack.
  struct python_frame python[MAX_PYTHON_FRAMES];
};

// NOLINTEND(modernize-avoid-c-arrays)

#ifdef __cplusplus
#define TORCHBPF_ASSERT_SIZE(type, size) static_assert(sizeof(type) == (size))
#else
#define TORCHBPF_ASSERT_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#endif
TORCHBPF_ASSERT_SIZE(thread_record, 496 + 8 * REGISTER_COUNT);
TORCHBPF_ASSERT_SIZE(exit_record, 64);
TORCHBPF_ASSERT_SIZE(scan_record, 56);
TORCHBPF_ASSERT_SIZE(file_record, 104);
TORCHBPF_ASSERT_SIZE(probe_header, 16);
TORCHBPF_ASSERT_SIZE(stack_sample, 32784 + 8 * REGISTER_COUNT);
TORCHBPF_ASSERT_SIZE(off_cpu_record, 80);
TORCHBPF_ASSERT_SIZE(nccl_call_time, 16);
TORCHBPF_ASSERT_SIZE(profile_sample, 4296 + 8 * REGISTER_COUNT);

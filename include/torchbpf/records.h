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
  GROUP_WORDS = 48,
  TENSOR_WORDS = 24,
  // The part of a Gloo work object in which the vector of its output tensors lies, in words.
  FIRST_OUTPUTS_WORD = 18,
  OUTPUTS_WORDS = 16,
  CALL_ARGUMENTS = 8,
  MAX_LAUNCH_COUNTERS = 5,
  MAX_PYTHON_FRAMES = 128,
};

// The groups of programs that are attached, counted and budgeted as one.
enum probe_id { PROBE_SYSCALLS, PROBE_THREAD_MAIN, PROBE_QUEUE_POP, PROBE_ENQUEUE, PROBE_NCCL, PROBE_COUNT };

enum counter_id {
  COUNTER_LOST_PROCESSES = PROBE_COUNT,
  COUNTER_LOST_EXITS,
  COUNTER_LOST_COLLECTIVES,
  COUNTER_LOST_WAITS,
  COUNTER_COUNT
};

enum thread_flag {
  THREAD_ON_CPU = 1,
  THREAD_FORKED = 2,  // Its process has not called exec since the fork that made it.
  THREAD_EXITING = 4,
};

// How a thread found a file taken. A higher value is better evidence that the file is a lock.
enum file_check { FILE_CHECK_NONE, FILE_CHECK_EXISTS, FILE_CHECK_CREATE_FAILED, FILE_CHECK_LOCK_FAILED };

struct user_registers {
  __u64 value[REGISTER_COUNT];
};

// The file check that a thread keeps repeating with the same result.
struct file_poll {
  __u64 hash;
  __u64 first_ns;
  __u64 last_ns;
  __u64 sleeps_at_last;
  __u64 inode;   // FILE_CHECK_LOCK_FAILED only.
  __u32 device;  // Likewise, in the kernel's encoding.
  __u16 check;   // enum file_check
  __u16 rank;    // How likely it is to be a lock.
  __u64 count;
  char path[POLLED_PATH_SIZE];
};

// What the probes have seen of one thread.
struct thread_history {
  __u64 futex_address;  // Of the wait that has not been satisfied yet, or 0.
  __u64 futex_since_ns;
  __u64 autograd_steps;  // Hits on either autograd probe.
  __u64 sleeps;
  struct file_poll poll;
};

// What the probes have seen of one futex.
struct futex_history {
  __u64 satisfied;  // Waits that ended other than by a timeout or a signal.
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
  __u64 tls_base;
  __u64 clear_child_tid;
  struct user_registers registers;
  struct thread_history history;
  struct futex_history futex;  // Of the address in the first syscall argument.
  char comm[16];
};

enum pulse_flag { PULSE_WATCHED = 1, PULSE_ASLEEP = 2 };

// The little of a thread that shows whether it moves. For a process that is not watched there is one, with no more
// than tells whether it has loaded code.
struct pulse_record {
  __u32 pid;
  __u32 tid;
  __u32 flags;  // enum pulse_flag
  __s32 syscall;
  __u64 code;    // Changes with an exec, and when a library is loaded.
  __u64 sleeps;  // Voluntary context switches.
  __u64 cpu_ns;
  __u64 place;    // A hash of where it sleeps, and on what.
  __u64 timeout;  // The fourth argument of its syscall.
};

struct exit_record {
  __u32 pid;
  __u32 tid;
  __u32 parent_pid;
  __u32 local_tid;
  __u32 pid_namespace;
  __s32 exit_code;
  __u32 last_thread;
  __u32 padding;
  __u64 tls_base;
  char comm[16];
};

enum file_flag {
  FILE_READABLE = 1,
  FILE_WRITABLE = 2,
  FILE_UNDELIVERED = 4,  // A TCP connection with data that its peer has not acknowledged.
  FILE_OF_STRANGER = 8,  // Of a process that is not watched, but holds an end of one of the job's pipes or sockets.
  FILE_UNANSWERED = 16,  // A TCP connection on which at least two tries in a row have had no answer.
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
  __u64 sent;        // These two count the bytes of a TCP connection.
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

// A collective as it is issued. Layouts differ by build, so the objects are copied for user space to decode.
struct collective_record {
  __u32 pid;
  __u32 tid;
  __u64 group;
  __u64 work_vtable;
  __u64 group_words[GROUP_WORDS];
  __u64 tensor_words[TENSOR_WORDS];  // The header of its first tensor, and none of the data.
};

// What user space tells the NCCL probe about the function that it is attached to.
union nccl_cookie {
  __u64 value;
  struct {
    __u32 counters_offset;  // Of the launch counters in a communicator.
    __u8 counters;
    __u8 function;
    __u8 communicator;  // Which argument it is. CALL_ARGUMENTS for none.
  } fields;
};

// Where the kernel cannot attach that cookie to a probe, a map has it under this.
struct probe_key {
  __u64 pid;
  __u64 address;
};

// A call into NCCL. User space knows which argument is which.
struct nccl_record {
  __u32 pid;
  __u32 tid;
  __u32 function;
  __u32 counted;   // Whether `launched` could be read.
  __u64 launched;  // The communicator's collectives before this call.
  __u64 arguments[CALL_ARGUMENTS];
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
enum off_cpu_key { KEY_BEFORE_RECORDING, KEY_PREEMPTED, KEY_RUNNING };

// A thread's time off the CPU. It has no end yet in the map of threads.
struct off_cpu_record {
  __u32 pid;
  __u32 tid;
  __u64 key;
  __u64 start_ns;
  __u64 end_ns;
};

struct off_cpu_state {
  struct off_cpu_record wait;  // Its start is 0 while the thread runs.
  __u64 sleeps_sampled_until;  // These two ration the copies of its stack.
  __u64 preemptions_sampled_until;
};

// How to follow one thread's Python frames.
struct python_walk {
  __u64 state_field;  // The address of the pointer to the innermost frame, or to what holds that.
  __s32 in_holder;    // Negative if there is no such holder.
  __s32 previous;
  __s32 code;
  __s32 instruction;
  __s32 kind;
  __s32 padding;
  __u64 cframe_field;  // 0 in versions that have none.
};

struct python_frame {
  __u64 previous;
  __u64 code;
  __u64 instruction;
  __u64 kind;
};

// A thread as it leaves the CPU, or as a timer finds it running. The pages of its stack follow.
struct moment_record {
  __u32 pid;
  __u32 tid;
  __u64 key;
  __s64 syscall;
  __u64 stack_address;
  __u32 stack_size;
  __u32 python_depth;
  __u64 cframe;
  __u64 innermost_frame;
  struct user_registers registers;
  struct python_frame python[MAX_PYTHON_FRAMES];
};

// NOLINTEND(modernize-avoid-c-arrays)

#ifdef __cplusplus
#define TORCHBPF_ASSERT_SIZE(type, size) static_assert(sizeof(type) == (size))
#else
#define TORCHBPF_ASSERT_SIZE(type, size) _Static_assert(sizeof(struct type) == (size), #type)
#endif
TORCHBPF_ASSERT_SIZE(thread_record, 616);
TORCHBPF_ASSERT_SIZE(exit_record, 56);
TORCHBPF_ASSERT_SIZE(pulse_record, 56);
TORCHBPF_ASSERT_SIZE(file_record, 104);
TORCHBPF_ASSERT_SIZE(collective_record, 600);
TORCHBPF_ASSERT_SIZE(nccl_record, 88);
TORCHBPF_ASSERT_SIZE(stack_sample, 32920);
TORCHBPF_ASSERT_SIZE(off_cpu_record, 32);
TORCHBPF_ASSERT_SIZE(moment_record, 4288);

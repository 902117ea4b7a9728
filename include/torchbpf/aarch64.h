// What is particular to 64-bit Arm. Include arch.h, and not this.
#pragma once

// Indices into user_registers, which are also the DWARF register numbers: x0 to x30, sp and pc.
enum register_number { REG_LINK = 30, REG_SP, REG_IP, REGISTER_COUNT };

// The rest of torchbpf uses only these, REG_SP, REG_IP and the two lists.
enum { REG_FRAME = 29, REG_FIRST_ARGUMENT = 0, REG_RETURN_ADDRESS = REG_LINK };
#define SYSCALL_ARGUMENT_REGISTERS 0, 1, 2, 3, 4, 5
#define CALLEE_SAVED_REGISTERS 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29

// Older kernels do not step over a breakpoint that runs a BPF program, so the thread would be stuck at it.
enum { SYSCALL_SIZE = 4, BREAKPOINTS_FOLLOW_SYSCALLS = 0 };

// MEMORY_PAGE_SIZE is the smallest. A kernel may be built for pages of 16 or 64 KB.
enum { ELF_MACHINE = 183, USER_ADDRESS_BITS = 48, MEMORY_PAGE_SIZE = 4096 };

// glibc's struct pthread lies below the thread pointer, at a distance that differs by version. The head of its list of
// robust mutexes has never moved, and points to itself while the thread holds none.
enum { PTHREAD_ROBUST_LIST = 224, PTHREAD_SELF_FIELD = PTHREAD_ROBUST_LIST, PTHREAD_SELF_VALUE = PTHREAD_ROBUST_LIST };
enum { STATIC_TLS_DIRECTION = 1, LARGE_STRUCTS_BY_REFERENCE = 1 };

// Those that BPF needs. User space takes the others from the C library.
enum syscall_number {
  NR_FCNTL = 25,
  NR_FLOCK = 32,
  NR_MKDIRAT = 34,
  NR_SYMLINKAT = 36,
  NR_LINKAT = 37,
  NR_FACCESSAT = 48,
  NR_OPENAT = 56,
  NR_READ = 63,
  NR_WRITE = 64,
  NR_PWRITE = 68,
  NR_PSELECT6 = 72,
  NR_NEWFSTATAT = 79,
  NR_UTIMENSAT = 88,
  NR_FUTEX = 98,
  NR_NANOSLEEP = 101,
  NR_CLOCK_NANOSLEEP = 115,
  NR_SCHED_YIELD = 124,
  NR_STATX = 291,
  NR_FACCESSAT2 = 439,

  // Arm never had these, so they get numbers that no syscall has.
  NR_OPEN = -100,
  NR_STAT,
  NR_LSTAT,
  NR_POLL,
  NR_ACCESS,
  NR_SELECT,
  NR_PAUSE,
  NR_VFORK,
  NR_RENAME,
  NR_MKDIR,
  NR_LINK,
  NR_UNLINK,
  NR_SYMLINK,
  NR_EPOLL_WAIT,
};

#ifdef __bpf__

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs {
  __u64 regs[REG_SP];
  __u64 sp, pc, pstate, orig_x0;
  __s32 syscallno;
};

struct task_struct___aarch64 {
  struct thread_struct {
    struct {
      unsigned long tp_value;
    } uw;
  } thread;
  void* robust_list;
};
#pragma clang attribute pop

// Fields of pt_regs. A syscall's result overwrites x0, so the kernel keeps a copy of the first argument.
#define SYSCALL_NUMBER syscallno
#define SYSCALL_ARGUMENT_1 orig_x0
#define SYSCALL_ARGUMENT_2 regs[1]
#define SYSCALL_ARGUMENT_3 regs[2]
#define SYSCALL_ARGUMENT_4 regs[3]
#define CALL_ARGUMENT_1 regs[0]
#define CALL_ARGUMENT_2 regs[1]
#define STACK_POINTER sp
#define PROGRAM_COUNTER pc

static __always_inline __u64 thread_pointer_of(struct task_struct* task) {
  return BPF_CORE_READ((struct task_struct___aarch64*)task, thread.uw.tp_value);
}

static __always_inline __u64 robust_list_of(struct task_struct* task) {
  return (__u64)BPF_CORE_READ((struct task_struct___aarch64*)task, robust_list);
}

// The thread's pthread_t. One that is starting or exiting has no robust list, so the main thread gives the distance.
static __always_inline __u64 tls_base_of(struct task_struct* task) {
  enum { MAX_PTHREAD_SIZE = 8192 };
  const __u64 own = robust_list_of(task);
  if (own) return own - PTHREAD_ROBUST_LIST;
  struct task_struct* leader = BPF_CORE_READ(task, group_leader);
  const __u64 distance = thread_pointer_of(leader) - (robust_list_of(leader) - PTHREAD_ROBUST_LIST);
  return thread_pointer_of(task) - (distance < MAX_PTHREAD_SIZE ? distance : 0);
}

// The first eight, at a function's entry.
static __always_inline void read_call_arguments(struct pt_regs* from, __u64* to) {
  bpf_core_read(to, 8 * sizeof(__u64), &from->regs);
}

static __always_inline void read_registers(struct pt_regs* from, __u64* to) {
  bpf_core_read(to, REG_SP * sizeof(__u64), &from->regs);
  to[REG_SP] = BPF_CORE_READ(from, sp);
  to[REG_IP] = BPF_CORE_READ(from, pc);
  if (BPF_CORE_READ(from, syscallno) >= 0) to[REG_FIRST_ARGUMENT] = BPF_CORE_READ(from, orig_x0);
}

// How far up a kernel stack the user's registers are saved, given the stack of a thread that is inside read(). KASAN
// doubles the stack, and it is never smaller than a page.
static __always_inline __u64 find_saved_registers(void* stack) {
  enum { SMALL_STACK = 16384, EXCEPTION_LEVEL = 0xf, REG_SYSCALL = 8 };
#pragma unroll
  for (int i = 0; i < 3; ++i) {
    const __u64 offset = (SMALL_STACK << i) - bpf_core_type_size(struct pt_regs);
    struct pt_regs* saved = stack + offset;
    if (BPF_CORE_READ(saved, syscallno) == NR_READ && BPF_CORE_READ(saved, regs[REG_SYSCALL]) == NR_READ &&
        (BPF_CORE_READ(saved, pstate) & EXCEPTION_LEVEL) == 0) {
      return offset;
    }
  }
  return 0;
}

#endif

// What is particular to x86-64. Include arch.h, and not this.
#pragma once

// Indices into user_registers, in the order of x86-64's DWARF register numbers.
enum register_number {
  REG_AX,
  REG_DX,
  REG_CX,
  REG_BX,
  REG_SI,
  REG_DI,
  REG_BP,
  REG_SP,
  REG_8,
  REG_9,
  REG_10,
  REG_11,
  REG_12,
  REG_13,
  REG_14,
  REG_15,
  REG_IP,
  REGISTER_COUNT
};

// The rest of torchbpf uses only these, REG_SP, REG_IP and the two lists.
enum { REG_FRAME = REG_BP, REG_FIRST_ARGUMENT = REG_DI, REG_RETURN_ADDRESS = REG_IP };
#define SYSCALL_ARGUMENT_REGISTERS REG_DI, REG_SI, REG_DX, REG_10, REG_8, REG_9
#define CALLEE_SAVED_REGISTERS REG_BX, REG_BP, REG_12, REG_13, REG_14, REG_15

enum { ELF_MACHINE = 62, USER_ADDRESS_BITS = 47, MEMORY_PAGE_SIZE = 4096 };

// Of the instruction that makes a system call.
enum { SYSCALL_SIZE = 2, BREAKPOINTS_FOLLOW_SYSCALLS = 1 };

// The word at the first of these offsets in glibc's struct pthread points to the second.
enum { PTHREAD_ROBUST_LIST = 736, PTHREAD_SELF_FIELD = 16, PTHREAD_SELF_VALUE = 0 };
// Whether a thread's static TLS lies above or below that struct, and how a struct of over 16 bytes is passed.
enum { STATIC_TLS_DIRECTION = -1, LARGE_STRUCTS_BY_REFERENCE = 0 };

// Those that BPF needs, and those that newer processors lack. User space takes the others from the C library.
enum syscall_number {
  NR_READ = 0,
  NR_WRITE = 1,
  NR_OPEN = 2,
  NR_STAT = 4,
  NR_LSTAT = 6,
  NR_POLL = 7,
  NR_PWRITE = 18,
  NR_ACCESS = 21,
  NR_SELECT = 23,
  NR_SCHED_YIELD = 24,
  NR_PAUSE = 34,
  NR_NANOSLEEP = 35,
  NR_VFORK = 58,
  NR_FCNTL = 72,
  NR_FLOCK = 73,
  NR_RENAME = 82,
  NR_MKDIR = 83,
  NR_LINK = 86,
  NR_UNLINK = 87,
  NR_SYMLINK = 88,
  NR_FUTEX = 202,
  NR_CLOCK_NANOSLEEP = 230,
  NR_EPOLL_WAIT = 232,
  NR_OPENAT = 257,
  NR_MKDIRAT = 258,
  NR_NEWFSTATAT = 262,
  NR_LINKAT = 265,
  NR_SYMLINKAT = 266,
  NR_FACCESSAT = 269,
  NR_PSELECT6 = 270,
  NR_UTIMENSAT = 280,
  NR_STATX = 332,
  NR_FACCESSAT2 = 439,
};

#ifdef __bpf__

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct pt_regs {
  unsigned long r15, r14, r13, r12, bp, bx, r11, r10, r9, r8, ax, cx, dx, si, di, orig_ax, ip, sp;
  unsigned short cs, ss;
};

struct task_struct___x86 {
  struct thread_struct {
    unsigned long fsbase;
  } thread;
};
#pragma clang attribute pop

// Fields of pt_regs.
#define SYSCALL_NUMBER orig_ax
#define SYSCALL_ARGUMENT_1 di
#define SYSCALL_ARGUMENT_2 si
#define SYSCALL_ARGUMENT_3 dx
#define SYSCALL_ARGUMENT_4 r10
#define SYSCALL_RESULT ax  // Before the call, its number.
#define CALL_ARGUMENT_1 di
#define CALL_ARGUMENT_2 si
#define STACK_POINTER sp
#define PROGRAM_COUNTER ip

// The thread's pthread_t.
static __always_inline __u64 tls_base_of(struct task_struct* task) {
  return BPF_CORE_READ((struct task_struct___x86*)task, thread.fsbase);
}

// The first eight, at a function's entry. The last two follow the return address.
static __always_inline void read_call_arguments(struct pt_regs* from, __u64* to) {
  to[0] = from->di;
  to[1] = from->si;
  to[2] = from->dx;
  to[3] = from->cx;
  to[4] = from->r8;
  to[5] = from->r9;
  bpf_probe_read_user(&to[6], 2 * sizeof(__u64), (void*)(from->sp + sizeof(__u64)));
}

static __always_inline void read_registers(struct pt_regs* from, __u64* to) {
  to[REG_AX] = BPF_CORE_READ(from, ax);
  to[REG_DX] = BPF_CORE_READ(from, dx);
  to[REG_CX] = BPF_CORE_READ(from, cx);
  to[REG_BX] = BPF_CORE_READ(from, bx);
  to[REG_SI] = BPF_CORE_READ(from, si);
  to[REG_DI] = BPF_CORE_READ(from, di);
  to[REG_BP] = BPF_CORE_READ(from, bp);
  to[REG_SP] = BPF_CORE_READ(from, sp);
  to[REG_8] = BPF_CORE_READ(from, r8);
  to[REG_9] = BPF_CORE_READ(from, r9);
  to[REG_10] = BPF_CORE_READ(from, r10);
  to[REG_11] = BPF_CORE_READ(from, r11);
  to[REG_12] = BPF_CORE_READ(from, r12);
  to[REG_13] = BPF_CORE_READ(from, r13);
  to[REG_14] = BPF_CORE_READ(from, r14);
  to[REG_15] = BPF_CORE_READ(from, r15);
  to[REG_IP] = BPF_CORE_READ(from, ip);
}

// How far up a kernel stack the user's registers are saved, given the stack of a thread that is inside read(). That
// depends on the kernel's configuration: KASAN doubles the stack, and FRED leaves two words free at its top.
static __always_inline __u64 find_saved_registers(void* stack) {
  enum { SMALL_STACK = 16384, USER_CODE = 0x33, USER_DATA = 0x2b };
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const __u64 offset = (SMALL_STACK << i / 2) - i % 2 * 16 - bpf_core_type_size(struct pt_regs);
    struct pt_regs* saved = stack + offset;
    __u16 code = 0;
    __u16 data = 0;
    bpf_core_read(&code, sizeof code, &saved->cs);
    bpf_core_read(&data, sizeof data, &saved->ss);
    if (code == USER_CODE && data == USER_DATA && BPF_CORE_READ(saved, orig_ax) == NR_READ) return offset;
  }
  return 0;
}

#endif

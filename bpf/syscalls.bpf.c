// The syscall programs: when each futex wait began, whether it was satisfied, who wakes each futex, and file polls.
// They hang on the raw tracepoints, which need neither kprobes nor a mounted tracefs. Those run for every syscall
// of the host, so each program first rejects by syscall number, which takes no map look-up.
#include "common.h"
#include "file_polls.h"

enum {
  FUTEX_WAIT = 0,
  FUTEX_WAKE = 1,
  FUTEX_LOCK_PI = 6,
  FUTEX_WAIT_BITSET = 9,
  FUTEX_WAKE_BITSET = 10,
  FUTEX_LOCK_PI2 = 13,
  FUTEX_COMMAND_MASK = 0x7f,
};

static __always_inline bool is_wait(__u32 command) {
  return command == FUTEX_WAIT || command == FUTEX_WAIT_BITSET || command == FUTEX_LOCK_PI || command == FUTEX_LOCK_PI2;
}

static __always_inline struct futex_history* futex_history_of(__u64 address) {
  const struct futex_key key = futex_key_of(current_task(), address);
  struct futex_history* history = bpf_map_lookup_elem(&futexes, &key);
  if (history) return history;
  const struct futex_history empty = {};
  bpf_map_update_elem(&futexes, &key, &empty, BPF_NOEXIST);
  return bpf_map_lookup_elem(&futexes, &key);
}

// Two wakers may race for a slot. That loses one count, and the counts are only ever a hint.
static __always_inline void record_wake(__u64 address) {
  struct futex_history* history = futex_history_of(address);
  if (!history) return;
  const __u32 tid = visible_id(current_task());
#pragma unroll
  for (int i = 0; i < MAX_WAKERS; ++i) {
    if (history->waker_tid[i] == 0) history->waker_tid[i] = tid;
    if (history->waker_tid[i] == tid) {
      ++history->waker_count[i];
      return;
    }
  }
  ++history->other_wakes;
}

static __always_inline void enter_futex(__u64 address, __u32 command) {
  if (command == FUTEX_WAKE || command == FUTEX_WAKE_BITSET) record_wake(address);
  if (!is_wait(command)) return;
  struct thread_history* history = current_history();
  if (!history) return;
  history->futex_address = address;
  history->futex_since_ns = bpf_ktime_get_ns();
}

static __always_inline void leave_futex(__u64 address, long result) {
  struct thread_history* history = current_history();
  if (history) history->futex_address = 0;
  if (result == -ETIMEDOUT || result == -EINTR || result <= -ERESTARTSYS) return;
  struct futex_history* futex = futex_history_of(address);
  if (futex) __sync_fetch_and_add(&futex->satisfied, 1);
}

SEC("tp_btf/sys_enter")
int on_syscall_enter(__u64* ctx) {
  struct pt_regs* regs = (struct pt_regs*)ctx[0];
  const long nr = (long)ctx[1];
  const bool sleep = nr == NR_NANOSLEEP || nr == NR_CLOCK_NANOSLEEP ||
                     ((nr == NR_SELECT || nr == NR_PSELECT6) && regs->SYSCALL_ARGUMENT_1 == 0);
  if ((nr != NR_FUTEX && !sleep) || !current_is_watched()) return 0;
  count(PROBE_SYSCALLS);
  if (nr == NR_FUTEX) {
    enter_futex(regs->SYSCALL_ARGUMENT_1, regs->SYSCALL_ARGUMENT_2 & FUTEX_COMMAND_MASK);
    return 0;
  }
  struct thread_history* history = current_history();
  if (history) ++history->sleeps;
  return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(__u64* ctx) {
  struct pt_regs* regs = (struct pt_regs*)ctx[0];
  const long result = (long)ctx[1];
  const long nr = (long)regs->SYSCALL_NUMBER;
  if (nr == NR_FUTEX) {
    if (is_wait(regs->SYSCALL_ARGUMENT_2 & FUTEX_COMMAND_MASK) && current_is_watched()) {
      leave_futex(regs->SYSCALL_ARGUMENT_1, result);
    }
    return 0;
  }
  const struct file_event event = file_event_of(nr, regs, result);
  if (event.check == FILE_CHECK_NONE || !current_is_watched()) return 0;
  count(PROBE_SYSCALLS);
  struct thread_history* history = current_history();
  if (history) record_file_event(history, &event);
  return 0;
}

// Who wakes each futex, and so whether a wait with a timeout was satisfied or only ran out. The scheduler's tracepoint
// costs nothing to a syscall that wakes no one.
#include "common.h"

enum { FUTEX_PRIVATE = 128, FUTEX_COMMAND_MASK = 0x7f };
// A bit for each command: WAIT, LOCK_PI, WAIT_BITSET and LOCK_PI2.
enum { FUTEX_WAITS = 1 << 0 | 1 << 6 | 1 << 9 | 1 << 13 };

static __always_inline bool is_wait(__u32 operation) {
  const __u32 command = operation & FUTEX_COMMAND_MASK;
  return command < 32 && (FUTEX_WAITS >> command & 1);
}

static __always_inline struct futex_history* futex_history_of(struct task_struct* task, __u64 address) {
  const struct futex_key key = futex_key_of(task, address);
  struct futex_history* history = bpf_map_lookup_elem(&futexes, &key);
  if (history) return history;
  const struct futex_history empty = {};
  bpf_map_update_elem(&futexes, &key, &empty, BPF_NOEXIST);
  return bpf_map_lookup_elem(&futexes, &key);
}

// Two wakers may race for a slot. That loses one count, and the counts are only ever a hint.
static __always_inline void record_waker(struct futex_history* history) {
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

SEC("tp_btf/sched_waking")
int on_waking(__u64* ctx) {
  struct task_struct* sleeper = (struct task_struct*)ctx[0];
  const __u32 tgid = sleeper->tgid;
  if (!bpf_map_lookup_elem(&watched, &tgid)) return 0;
  struct pt_regs* waker = current_saved_registers();
  struct pt_regs* waiter = saved_registers(sleeper);
  if (SAVED_REGISTER(waker, SYSCALL_NUMBER) != NR_FUTEX || SAVED_REGISTER(waiter, SYSCALL_NUMBER) != NR_FUTEX) return 0;
  count(PROBE_WAKEUPS);
  const __u32 operation = SAVED_REGISTER(waker, SYSCALL_ARGUMENT_2);
  if (is_wait(operation) || !is_wait(SAVED_REGISTER(waiter, SYSCALL_ARGUMENT_2))) return 0;
  // A timeout wakes its sleeper from an interrupt, which may come in the middle of another futex's wake.
  const __u64 address = SAVED_REGISTER(waiter, SYSCALL_ARGUMENT_1);
  const __u64 difference = address ^ SAVED_REGISTER(waker, SYSCALL_ARGUMENT_1);
  const bool same_process = bpf_get_current_pid_tgid() >> 32 == tgid;
  if (same_process ? difference != 0 : operation & FUTEX_PRIVATE || difference % MEMORY_PAGE_SIZE != 0) return 0;
  struct futex_history* history = futex_history_of(sleeper, address);
  if (!history) return 0;
  __sync_fetch_and_add(&history->satisfied, 1);
  if (same_process) record_waker(history);
  return 0;
}

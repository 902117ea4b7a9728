// Forks, execs and exits. A child is watched from its first instruction, also if its parent ends before our next
// inspection.
#include "common.h"

// The exits of threads may fill only a part of the buffer. The rest has room for those of 11,000 processes.
enum { ROOM_FOR_EXITS = 1024 * 1024, ROOM_FOR_THREAD_EXITS = 256 * 1024, SIGNAL_GROUP_EXIT = 0x4 };

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, ROOM_FOR_EXITS);
} exits SEC(".maps");

enum { ENDING_SIGNALS = 1 << 1 | 1 << 2 | 1 << 3 | 1 << 9 | 1 << 15 };  // HUP, INT, QUIT, KILL and TERM.
// A process that is still there after this long has outlived the signal.
#define SIGNAL_ENDS_WITHIN_NS (120 * 1000000000ULL)

struct ending_signals {
  __u64 from_job_ns;
  __u64 from_other_ns;
};

// By the kernel's own id of a watched process.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 4096);
  __type(key, __u32);
  __type(value, struct ending_signals);
} signalled SEC(".maps");

// An exit status does not tell a worker that its job has ended from one that someone else has killed.
SEC("tp_btf/signal_generate")
int on_signal(__u64* ctx) {
  const __u32 number = ctx[0];
  struct task_struct* target = (struct task_struct*)ctx[2];
  const __u32 tgid = target->tgid;
  if (number > 31 || !(ENDING_SIGNALS >> number & 1) || tgid == bpf_get_current_pid_tgid() >> 32) return 0;
  if (!bpf_map_lookup_elem(&watched, &tgid)) return 0;
  const struct ending_signals none = {};
  bpf_map_update_elem(&signalled, &tgid, &none, BPF_NOEXIST);
  struct ending_signals* signals = bpf_map_lookup_elem(&signalled, &tgid);
  if (!signals) return 0;
  if (current_is_watched()) {
    signals->from_job_ns = bpf_ktime_get_ns();
  } else {
    signals->from_other_ns = bpf_ktime_get_ns();
  }
  return 0;
}

static __always_inline __u16 who_ended(struct task_struct* task) {
  const __u32 tgid = task->tgid;
  const struct ending_signals* signals = bpf_map_lookup_elem(&signalled, &tgid);
  if (!signals) return 0;
  // What is older than the process was sent to an earlier one with its id.
  const __u64 start = BPF_CORE_READ(task, group_leader, start_time);
  const __u64 now = bpf_ktime_get_ns();
  const __u64 since = now - start > SIGNAL_ENDS_WITHIN_NS ? now - SIGNAL_ENDS_WITHIN_NS : start;
  return (signals->from_job_ns > since ? ENDED_BY_JOB : 0) | (signals->from_other_ns > since ? ENDED_BY_OTHER : 0);
}

SEC("tp_btf/sched_process_fork")
int on_fork(__u64* ctx) {
  struct task_struct* child = (struct task_struct*)ctx[1];
  const __u32 tgid = child->tgid;
  if ((__u32)child->pid != tgid) return 0;
  if (current_is_watched()) {
    start_watching(child);
  } else if (bpf_map_lookup_elem(&watched, &tgid)) {
    bpf_map_delete_elem(&watched, &tgid);  // Another process has been given the id of a process whose end we missed.
  }
  return 0;
}

SEC("tp_btf/sched_process_exec")
int on_exec(__u64* ctx) {
  (void)ctx;
  if (has_task_storage && current_is_watched()) bpf_task_storage_delete(&histories, bpf_get_current_task_btf());
  return 0;
}

SEC("tp_btf/sched_process_exit")
int on_thread_exit(__u64* ctx) {
  if (!current_is_watched()) return 0;
  struct task_struct* task = (struct task_struct*)ctx[0];
  struct upid* local = local_upid(task);
  struct exit_record exit = {
      .pid = visible_id(BPF_CORE_READ(task, group_leader)),
      .tid = visible_id(task),
      .parent_pid = visible_id(BPF_CORE_READ(task, real_parent, group_leader)),
      .local_tid = BPF_CORE_READ(local, nr),
      .pid_namespace = BPF_CORE_READ(local, ns, ns.inum),
      .exit_code = BPF_CORE_READ(task, exit_code),
      .last_thread = BPF_CORE_READ(task, signal, live.counter) == 0,
      .out_of_memory = BPF_CORE_READ(task, signal, oom_mm) != NULL,
      .time_ns = bpf_ktime_get_ns(),
      .tls_base = tls_base_of(task),
      .ended_by = who_ended(task),
  };
  bpf_get_current_comm(exit.comm, sizeof exit.comm);
  if (exit.last_thread || bpf_ringbuf_query(&exits, BPF_RB_AVAIL_DATA) < ROOM_FOR_THREAD_EXITS) {
    if (bpf_ringbuf_output(&exits, &exit, sizeof exit, 0) != 0) count(COUNTER_LOST_EXITS);
  } else if (!(BPF_CORE_READ(task, signal, flags) & SIGNAL_GROUP_EXIT)) {
    count(COUNTER_LOST_EXITS);  // Otherwise the exit of its process says as much.
  }
  if (exit.last_thread) {
    const __u32 tgid = task->tgid;
    bpf_map_delete_elem(&watched, &tgid);
  }
  return 0;
}

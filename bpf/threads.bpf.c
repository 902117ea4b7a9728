// The task iterator: the present state of every thread of the watched processes. It needs no history, so it works
// when the hang began long before we attached.
#include "common.h"

enum { MAX_ANCESTORS = 32, PF_EXITING = 0x4, PF_FORKNOEXEC = 0x40, PF_KTHREAD = 0x200000 };

// Processes that the user named, by their visible id. User space empties it after one pass.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 4096);
  __type(key, __u32);
  __type(value, __u32);
} roots SEC(".maps");

// Too large for the BPF stack. Only one thread of the tracer reads the iterator.
struct thread_record record;

static __always_inline bool descends_from_watched(struct task_struct* leader) {
  for (int i = 0; i < MAX_ANCESTORS; ++i) {
    const __u32 pid = visible_id(leader);
    if (pid == 0) return 0;
    if (bpf_map_lookup_elem(&roots, &pid) || is_watched(leader)) return 1;
    leader = BPF_CORE_READ(leader, real_parent, group_leader);
  }
  return 0;
}

// exec_start runs on the run queue's task clock, which leaves out steal and interrupt time, so it cannot be compared
// with monotonic time. The start of the last run bounds the result, in case the task was moved between queues.
static __always_inline __u64 time_asleep(struct task_struct* task) {
  if (!bpf_core_field_exists(task->se.cfs_rq)) return 0;
  struct rq* rq = BPF_CORE_READ(task, se.cfs_rq, rq);
  const __u64 stopped = BPF_CORE_READ(task, se.exec_start);
  __s64 asleep = BPF_CORE_READ(rq, clock_task) - stopped;
  if (bpf_core_field_exists(task->sched_info.last_arrival)) {
    const __s64 since_arrival = BPF_CORE_READ(rq, clock) - BPF_CORE_READ(task, sched_info.last_arrival);
    if (since_arrival < asleep) asleep = since_arrival;
  }
  return stopped != 0 && asleep > 0 ? asleep : 0;
}

static __always_inline void read_identity(struct task_struct* task, struct task_struct* leader) {
  struct upid* local = local_upid(task);
  struct upid* local_leader = local_upid(leader);
  record.pid = visible_id(leader);
  record.tid = visible_id(task);
  record.parent_pid = visible_id(BPF_CORE_READ(leader, real_parent, group_leader));
  record.local_pid = BPF_CORE_READ(local_leader, nr);
  record.local_tid = BPF_CORE_READ(local, nr);
  record.pid_namespace = BPF_CORE_READ(local, ns, ns.inum);
  record.uid = BPF_CORE_READ(task, real_cred, uid.val);
  record.start_ns = BPF_CORE_READ(task, start_time);
  record.process_start_ns = BPF_CORE_READ(leader, start_time);
  record.exec_count = exec_mark_of(task);
  record.tls_base = tls_base_of(task);
  record.clear_child_tid = (__u64)BPF_CORE_READ(task, clear_child_tid);
  BPF_CORE_READ_STR_INTO(&record.comm, task, comm);
}

static __always_inline void read_state(struct task_struct* task, struct task_struct* leader) {
  // The switch count comes first: whatever the thread does while we read the rest shows in the next pass.
  record.sleeps = BPF_CORE_READ(task, nvcsw);
  record.switches = record.sleeps + BPF_CORE_READ(task, nivcsw);
  record.state = state_of(task);
  record.exit_state = BPF_CORE_READ(task, exit_state);
  record.exit_code = BPF_CORE_READ(task, exit_code);
  if (bpf_core_field_exists(task->on_cpu) && BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu)) record.flags |= THREAD_ON_CPU;
  if (BPF_CORE_READ(leader, flags) & PF_FORKNOEXEC) record.flags |= THREAD_FORKED;
  if (BPF_CORE_READ(task, flags) & PF_EXITING) record.flags |= THREAD_EXITING;
  // cgroup v2 freezes a thread in what looks like an ordinary sleep.
  if (bpf_core_field_exists(task->frozen) && BPF_CORE_READ_BITFIELD_PROBED(task, frozen)) record.flags |= THREAD_FROZEN;
  record.code_pages = BPF_CORE_READ(task, mm, exec_vm);
  record.cpu_ns = BPF_CORE_READ(task, se.sum_exec_runtime);
  if (bpf_core_field_exists(task->ioac.rchar)) {
    record.io_bytes = BPF_CORE_READ(task, ioac.rchar) + BPF_CORE_READ(task, ioac.wchar);
  }
  if (record.state != 0 && !(record.flags & THREAD_ON_CPU)) record.asleep_ns = time_asleep(task);
}

SEC("iter/task")
int list_threads(struct bpf_iter__task* ctx) {
  struct task_struct* task = ctx->task;
  if (!task || BPF_CORE_READ(task, flags) & PF_KTHREAD) return 0;
  struct task_struct* tracer = current_task();
  if (BPF_CORE_READ(task, tgid) == BPF_CORE_READ(tracer, tgid)) return 0;
  namespace_level = BPF_CORE_READ(tracer, thread_pid, level);
  if (!has_task_pt_regs && !saved_registers_offset) {
    saved_registers_offset = find_saved_registers(BPF_CORE_READ(tracer, stack));
  }

  struct task_struct* leader = BPF_CORE_READ(task, group_leader);
  if (!is_watched(leader)) {
    if (!descends_from_watched(leader)) return 0;
    if (!(BPF_CORE_READ(task, flags) & PF_EXITING)) start_watching(leader);
  }

  __builtin_memset(&record, 0, sizeof record);
  read_state(task, leader);
  read_identity(task, leader);
  struct pt_regs* registers = saved_registers(task);
  record.syscall = BPF_CORE_READ(registers, SYSCALL_NUMBER);
  read_registers(registers, record.registers.value);

  const __u64 thread = has_task_storage ? 0 : thread_key(task);
  const struct thread_history* history = has_task_storage ? bpf_task_storage_get(&histories, task, NULL, 0)
                                                          : bpf_map_lookup_elem(&hashed_histories, &thread);
  if (history) record.history = *history;
  const struct futex_key key = futex_key_of(task, record.registers.value[REG_FIRST_ARGUMENT]);
  const struct futex_history* futex = bpf_map_lookup_elem(&futexes, &key);
  if (futex) record.futex = *futex;

  bpf_seq_write(ctx->meta->seq, &record, sizeof record);
  return 0;
}

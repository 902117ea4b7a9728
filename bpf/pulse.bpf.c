// The daemon's cheap look at the host. It runs all the time for every thread, so it loads fields directly where the
// full iterator calls helpers.
#include "common.h"

enum { PF_KTHREAD = 0x200000, GOLDEN_RATIO = 0x61c88647 };

SEC("iter/task")
int list_pulses(struct bpf_iter__task* ctx) {
  struct task_struct* task = ctx->task;
  if (!task || task->flags & PF_KTHREAD) return 0;
  const __u32 tgid = task->tgid;
  const bool is_leader = (__u32)task->pid == tgid;
  const __u64* start = bpf_map_lookup_elem(&watched, &tgid);
  struct task_struct* leader = task->group_leader;
  const bool is_watched = start && *start == leader->start_time;
  if (!is_watched && !is_leader) return 0;

  struct pulse_record pulse = {.pid = tgid, .tid = task->pid};
  if (namespace_level > 0) {
    pulse.pid = visible_id(leader);
    pulse.tid = visible_id(task);
  }
  if (is_leader) pulse.code = task->start_time + (task->self_exec_id << 40) + task->mm->exec_vm;
  if (is_watched) {
    pulse.flags = PULSE_WATCHED | (state_of(task) != 0 ? PULSE_ASLEEP : 0);
    pulse.sleeps = task->nvcsw;
    pulse.cpu_ns = task->se.sum_exec_runtime;
    // Only the helper gives a pointer that may be loaded from.
    struct pt_regs* registers = saved_registers(task);
#define SAVED(field) (has_task_pt_regs ? registers->field : BPF_CORE_READ(registers, field))
    pulse.syscall = (__s32)SAVED(SYSCALL_NUMBER);
    pulse.timeout = SAVED(SYSCALL_ARGUMENT_4);
    // A loop around a timeout often waits on a new object each time.
    const __u64 object = pulse.syscall == NR_FUTEX && pulse.timeout != 0 ? 0 : SAVED(SYSCALL_ARGUMENT_1);
    pulse.place = (SAVED(STACK_POINTER) * GOLDEN_RATIO + object) * GOLDEN_RATIO + SAVED(PROGRAM_COUNTER);
  }
  bpf_seq_write(ctx->meta->seq, &pulse, sizeof pulse);
  return 0;
}

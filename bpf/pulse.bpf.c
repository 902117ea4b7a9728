// The daemon's cheap look at the host. It runs all the time for every thread, so it loads fields directly where the
// full iterator calls helpers.
#include "common.h"

enum { PF_KTHREAD = 0x200000, NR_FUTEX = 202, GOLDEN_RATIO = 0x61c88647 };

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
    pulse.flags = PULSE_WATCHED | (task->__state != 0 ? PULSE_ASLEEP : 0);
    pulse.sleeps = task->nvcsw;
    pulse.cpu_ns = task->se.sum_exec_runtime;
    struct pt_regs* registers = (struct pt_regs*)bpf_task_pt_regs(task);
    pulse.syscall = (__s32)registers->orig_ax;
    pulse.timeout = registers->r10;
    // A loop around a timeout often waits on a new object each time.
    const __u64 object = pulse.syscall == NR_FUTEX && pulse.timeout != 0 ? 0 : registers->di;
    pulse.place = (registers->sp * GOLDEN_RATIO + object) * GOLDEN_RATIO + registers->ip;
  }
  bpf_seq_write(ctx->meta->seq, &pulse, sizeof pulse);
  return 0;
}

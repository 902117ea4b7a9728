// The daemon's cheap scan of the host. It runs all the time for every thread, so it loads fields directly where the
// full iterator calls helpers.
#include "common.h"

enum { PF_KTHREAD = 0x200000, GOLDEN_RATIO = 0x61c88647 };

SEC("iter/task")
int scan_threads(struct bpf_iter__task* ctx) {
  struct task_struct* task = ctx->task;
  if (!task || task->flags & PF_KTHREAD) return 0;
  const __u32 tgid = task->tgid;
  const bool is_leader = (__u32)task->pid == tgid;
  const __u64* start = bpf_map_lookup_elem(&watched, &tgid);
  struct task_struct* leader = task->group_leader;
  const bool is_watched = start && *start == leader->start_time;
  // A process can outlive its main thread, and is then seen through the others.
  const bool has_code = leader->mm ? is_leader : task->mm != NULL;
  if (!is_watched && !has_code) return 0;

  struct scan_record scan = {.pid = tgid, .tid = task->pid};
  if (namespace_level > 0) {
    scan.pid = visible_id(leader);
    scan.tid = visible_id(task);
  }
  if (has_code) {
    const __u64 exec = bpf_core_field_exists(task->self_exec_id) ? task->self_exec_id << 40 : task->mm->start_stack;
    scan.code = leader->start_time + exec + task->mm->exec_vm;
  }
  if (is_watched) {
    scan.flags = SCAN_WATCHED | (state_of(task) != 0 ? SCAN_ASLEEP : 0);
    scan.sleeps = task->nvcsw;
    scan.cpu_ns = task->se.sum_exec_runtime;
    struct pt_regs* registers = saved_registers(task);
    scan.syscall = (__s32)SAVED_REGISTER(registers, SYSCALL_NUMBER);
    scan.timeout = SAVED_REGISTER(registers, SYSCALL_ARGUMENT_4);
    // A loop around a timeout often waits on a new object each time.
    const __u64 object =
        scan.syscall == NR_FUTEX && scan.timeout != 0 ? 0 : SAVED_REGISTER(registers, SYSCALL_ARGUMENT_1);
    scan.place = (SAVED_REGISTER(registers, STACK_POINTER) * GOLDEN_RATIO + object) * GOLDEN_RATIO +
                 SAVED_REGISTER(registers, PROGRAM_COUNTER);
  }
  bpf_seq_write(ctx->meta->seq, &scan, sizeof scan);
  return 0;
}

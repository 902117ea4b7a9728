// One entry probe for all of NCCL's functions: the log of a rank's calls, with their arguments.
#include "common.h"

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1024 * 1024);
} nccl_calls SEC(".maps");

static __always_inline void read_launches(union nccl_cookie cookie, struct nccl_record* record) {
  __u64 communicator = 0;
#pragma unroll
  for (int i = 0; i < CALL_ARGUMENTS; ++i) {
    communicator |= record->arguments[i] & -(__u64)(i == cookie.fields.communicator);
  }
  __u64 counters[MAX_LAUNCH_COUNTERS];
  if (!communicator || cookie.fields.counters == 0 ||
      bpf_probe_read_user(counters, sizeof counters, (void*)(communicator + cookie.fields.counters_offset)) != 0) {
    return;
  }
  record->counted = 1;
#pragma unroll
  for (int i = 0; i < MAX_LAUNCH_COUNTERS; ++i) {
    if (i < cookie.fields.counters) record->launched += counters[i];
  }
}

SEC("uprobe")
int on_nccl_call(struct pt_regs* ctx) {
  if (!current_is_watched()) return 0;
  count(PROBE_NCCL);
  struct task_struct* task = (struct task_struct*)bpf_get_current_task();
  const union nccl_cookie cookie = {.value = bpf_get_attach_cookie(ctx)};
  struct nccl_record record = {
      .pid = visible_id(BPF_CORE_READ(task, group_leader)),
      .tid = visible_id(task),
      .function = cookie.fields.function,
      .arguments = {ctx->di, ctx->si, ctx->dx, ctx->cx, ctx->r8, ctx->r9},
  };
  // The seventh and the eighth follow the return address.
  bpf_probe_read_user(&record.arguments[6], 2 * sizeof(__u64), (void*)(ctx->sp + sizeof(__u64)));
  read_launches(cookie, &record);
  if (bpf_ringbuf_output(&nccl_calls, &record, sizeof record, BPF_RB_NO_WAKEUP) != 0) count(COUNTER_LOST_COLLECTIVES);
  return 0;
}

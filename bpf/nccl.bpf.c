// One entry probe for all of NCCL's functions: the log of a rank's calls, with their arguments.
#include "common.h"

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 1024 * 1024);
} nccl_calls SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 8192);
  __type(key, struct probe_key);
  __type(value, __u64);
} cookies SEC(".maps");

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
  struct task_struct* task = current_task();
  const struct probe_key key = {visible_id(BPF_CORE_READ(task, group_leader)), ctx->PROGRAM_COUNTER};
  union nccl_cookie cookie = {};
  if (has_attach_cookie) {
    cookie.value = bpf_get_attach_cookie(ctx);
  } else {
    const __u64* stored = bpf_map_lookup_elem(&cookies, &key);
    if (!stored) return 0;
    cookie.value = *stored;
  }
  struct nccl_record record = {.pid = key.pid, .tid = visible_id(task), .function = cookie.fields.function};
  read_call_arguments(ctx, record.arguments);
  read_launches(cookie, &record);
  if (bpf_ringbuf_output(&nccl_calls, &record, sizeof record, BPF_RB_NO_WAKEUP) != 0) count(COUNTER_LOST_COLLECTIVES);
  return 0;
}

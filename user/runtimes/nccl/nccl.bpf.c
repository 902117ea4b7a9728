// One entry probe for all of NCCL's functions: the log of a rank's calls, with their arguments.
#include "probes.h"
#include "profile_events.h"
// Those bring the kernel's types, so they come first.
#include "probe_record.h"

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
  const union nccl_cookie cookie = {probe_hit(ctx)};
  struct nccl_record* record = cookie.value ? reserve_record(cookie.value, sizeof *record) : NULL;
  if (!record) return 0;
  *record = (struct nccl_record){.function = cookie.fields.function};
  read_call_arguments(ctx, record->arguments);
  read_launches(cookie, record);
  if (has_profiler) {
    struct nccl_call_time call = {.pid = ((struct probe_header*)record - 1)->pid, .time_ns = bpf_ktime_get_ns()};
    bpf_ringbuf_output(&profile_events, &call, sizeof call, BPF_RB_NO_WAKEUP);
  }
  submit_record(record);
  return 0;
}

// What the entry probes of all runtimes share. There are no return probes, because they rewrite the return address, and
// a C++ exception that unwinds past it then terminates the job.
#pragma once

#include "common.h"

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 2 * 1024 * 1024);
} probe_records SEC(".maps") __weak;

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 8192);
  __type(key, struct probe_key);
  __type(value, __u64);
} cookies SEC(".maps") __weak;

// Each probe begins with this. It counts the hit and gives the site's cookie, or 0 if the probe is to do nothing.
static __always_inline __u64 probe_hit(struct pt_regs* ctx) {
  if (!current_is_watched()) return 0;
  __u64 cookie = 0;
  if (has_attach_cookie) {
    cookie = bpf_get_attach_cookie(ctx);
  } else {
    struct task_struct* task = current_task();
    const struct probe_key key = {visible_id(BPF_CORE_READ(task, group_leader)), ctx->PROGRAM_COUNTER};
    const __u64* stored = bpf_map_lookup_elem(&cookies, &key);
    if (!stored) return 0;
    cookie = *stored;
  }
  count(cookie >> PROBE_NUMBER_SHIFT);
  return cookie;
}

// Room for a record of `size` bytes, which must be passed to submit_record. Null if the buffer is full.
static __always_inline void* reserve_record(__u64 cookie, __u64 size) {
  struct probe_header* header = bpf_ringbuf_reserve(&probe_records, sizeof *header + size, 0);
  if (!header) {
    count(COUNTER_LOST_RECORDS);
    return NULL;
  }
  struct task_struct* task = current_task();
  *header = (struct probe_header){cookie >> PROBE_NUMBER_SHIFT, visible_id(BPF_CORE_READ(task, group_leader)),
                                  visible_id(task), 0};
  return header + 1;
}

static __always_inline void submit_record(void* record) {
  bpf_ringbuf_submit((struct probe_header*)record - 1, BPF_RB_NO_WAKEUP);
}

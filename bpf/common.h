// The maps and helpers that all programs share. Weak definitions are merged when the objects are linked.
#pragma once

// clang-format off
#include "vmlinux.h"
#include <bpf/bpf_core_read.h>
#include <bpf/bpf_helpers.h>
#include <bpf/bpf_tracing.h>
// clang-format on

#include "torchbpf/records.h"

// The kernel offers the helpers that read its memory only to programs with a GPL-compatible licence.
char program_license[] SEC("license") __weak = "Dual BSD/GPL";

// The depth of the tracer's PID namespace. The iterator, which runs as the tracer, sets it.
__u32 namespace_level __weak = 0;

// The kernel's own id of each watched process, to its start time: an id alone may be reused.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 16384);
  __type(key, __u32);
  __type(value, __u64);
} watched SEC(".maps") __weak;

struct {
  __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
  __uint(map_flags, BPF_F_NO_PREALLOC);
  __type(key, int);
  __type(value, struct thread_history);
} histories SEC(".maps") __weak;

struct futex_key {
  __u64 image;  // Tells apart the processes, and the programs that one process runs in turn.
  __u64 address;
};

struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 16384);
  __type(key, struct futex_key);
  __type(value, struct futex_history);
} futexes SEC(".maps") __weak;

struct {
  __uint(type, BPF_MAP_TYPE_PERCPU_ARRAY);
  __uint(max_entries, COUNTER_COUNT);
  __type(key, __u32);
  __type(value, __u64);
} counters SEC(".maps") __weak;

static __always_inline void count(__u32 id) {
  __u64* value = bpf_map_lookup_elem(&counters, &id);
  if (value) ++*value;
}

static __always_inline bool is_watched(struct task_struct* leader) {
  const __u32 tgid = BPF_CORE_READ(leader, tgid);
  const __u64* start = bpf_map_lookup_elem(&watched, &tgid);
  return start && *start == BPF_CORE_READ(leader, start_time);
}

static __always_inline bool current_is_watched(void) {
  const __u32 tgid = bpf_get_current_pid_tgid() >> 32;
  return bpf_map_lookup_elem(&watched, &tgid) != NULL;
}

static __always_inline struct thread_history* current_history(void) {
  return bpf_task_storage_get(&histories, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
}

static __always_inline void start_watching(struct task_struct* leader) {
  const __u32 tgid = BPF_CORE_READ(leader, tgid);
  const __u64 start = BPF_CORE_READ(leader, start_time);
  if (bpf_map_update_elem(&watched, &tgid, &start, BPF_ANY) != 0) count(COUNTER_LOST_PROCESSES);
}

// A condition variable alternates between two adjacent futex words, so the pair shares one history.
static __always_inline struct futex_key futex_key_of(struct task_struct* task, __u64 address) {
  const __u64 start = BPF_CORE_READ(task, group_leader, start_time);
  const __u64 tgid = BPF_CORE_READ(task, tgid);
  return (struct futex_key){.image = start + (tgid << 40) + BPF_CORE_READ(task, self_exec_id),
                            .address = address & ~7ULL};
}

static __always_inline struct upid* upid_at(struct pid* pid, __u32 level) {
  return (struct upid*)((char*)&pid->numbers[0] + (__u64)level * bpf_core_type_size(struct upid));
}

static __always_inline struct upid* local_upid(struct task_struct* task) {
  struct pid* pid = BPF_CORE_READ(task, thread_pid);
  return upid_at(pid, BPF_CORE_READ(pid, level));
}

// The task's id as the tracer sees it, or 0 if it lies in an outer namespace.
static __always_inline __u32 visible_id(struct task_struct* task) {
  struct pid* pid = BPF_CORE_READ(task, thread_pid);
  if (!pid || BPF_CORE_READ(pid, level) < namespace_level) return 0;
  struct upid* upid = upid_at(pid, namespace_level);
  return BPF_CORE_READ(upid, nr);
}

static __always_inline void read_registers(struct pt_regs* from, struct user_registers* to) {
  to->value[REG_AX] = BPF_CORE_READ(from, ax);
  to->value[REG_DX] = BPF_CORE_READ(from, dx);
  to->value[REG_CX] = BPF_CORE_READ(from, cx);
  to->value[REG_BX] = BPF_CORE_READ(from, bx);
  to->value[REG_SI] = BPF_CORE_READ(from, si);
  to->value[REG_DI] = BPF_CORE_READ(from, di);
  to->value[REG_BP] = BPF_CORE_READ(from, bp);
  to->value[REG_SP] = BPF_CORE_READ(from, sp);
  to->value[REG_8] = BPF_CORE_READ(from, r8);
  to->value[REG_9] = BPF_CORE_READ(from, r9);
  to->value[REG_10] = BPF_CORE_READ(from, r10);
  to->value[REG_11] = BPF_CORE_READ(from, r11);
  to->value[REG_12] = BPF_CORE_READ(from, r12);
  to->value[REG_13] = BPF_CORE_READ(from, r13);
  to->value[REG_14] = BPF_CORE_READ(from, r14);
  to->value[REG_15] = BPF_CORE_READ(from, r15);
  to->value[REG_IP] = BPF_CORE_READ(from, ip);
}

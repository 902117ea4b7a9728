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

// User space sets these before it loads the programs, and the verifier then skips what the kernel lacks.
const volatile bool has_task_pt_regs __weak = 1;
const volatile bool has_attach_cookie __weak = 1;
const volatile bool has_task_storage __weak = 1;

// Without bpf_task_pt_regs: where they lie in a kernel stack. The iterator sets it.
__u64 saved_registers_offset __weak = 0;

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

// Stands in for that where there is no task storage. The key is thread_key.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 8192);
  __type(key, __u64);
  __type(value, struct thread_history);
} hashed_histories SEC(".maps") __weak;

const struct thread_history no_history __weak = {};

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

static __always_inline struct task_struct* current_task(void) { return (struct task_struct*)bpf_get_current_task(); }

// Changes with each exec. RHEL 8 has moved the counter out of the task, but each exec also picks a new random stack.
static __always_inline __u64 exec_mark_of(struct task_struct* task) {
  if (bpf_core_field_exists(task->self_exec_id)) return BPF_CORE_READ(task, self_exec_id);
  return BPF_CORE_READ(task, mm, start_stack);
}

static __always_inline __u64 thread_key(struct task_struct* task) {
  return BPF_CORE_READ(task, start_time) + ((__u64)BPF_CORE_READ(task, pid) << 40) + exec_mark_of(task);
}

static __always_inline struct thread_history* current_history(void) {
  if (has_task_storage) {
    return bpf_task_storage_get(&histories, bpf_get_current_task_btf(), NULL, BPF_LOCAL_STORAGE_GET_F_CREATE);
  }
  const __u64 key = thread_key(current_task());
  struct thread_history* history = bpf_map_lookup_elem(&hashed_histories, &key);
  if (history) return history;
  bpf_map_update_elem(&hashed_histories, &key, &no_history, BPF_NOEXIST);
  return bpf_map_lookup_elem(&hashed_histories, &key);
}

// To be read with BPF_CORE_READ. `task` must be a pointer whose type the verifier knows.
static __always_inline struct pt_regs* saved_registers(struct task_struct* task) {
  if (has_task_pt_regs) return (struct pt_regs*)bpf_task_pt_regs(task);
  return BPF_CORE_READ(task, stack) + saved_registers_offset;
}

static __always_inline struct pt_regs* current_saved_registers(void) {
  if (has_task_pt_regs) return (struct pt_regs*)bpf_task_pt_regs(bpf_get_current_task_btf());
  struct task_struct* task = current_task();
  return BPF_CORE_READ(task, stack) + saved_registers_offset;
}

// Of what either of those two gives. Only the helper's pointer may be loaded from, which is far cheaper.
#define SAVED_REGISTER(registers, field) (has_task_pt_regs ? (registers)->field : BPF_CORE_READ(registers, field))

// `task` must be a pointer whose type the verifier knows.
static __always_inline __u32 state_of(struct task_struct* task) {
  if (bpf_core_field_exists(task->__state)) return task->__state;
  return BPF_CORE_READ((struct task_struct___old*)task, state);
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
  return (struct futex_key){.image = start + (tgid << 40) + exec_mark_of(task), .address = address & ~7ULL};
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

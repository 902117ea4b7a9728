// For flame graphs and `slow`. Every interval off the CPU is timed exactly. Stacks are copied as the thread leaves the
// CPU, with its Python frames, which would have changed by the time user space came to them.
#include "profile_events.h"

enum {
  TASK_DEAD = 0x80,
  ROOM_FOR_STACKS = 12 << 20,  // The rest is kept for the times, which matter more.
  MAX_THREAD_STACK = 1 << 28,
  NS_PER_SLEEP_SAMPLE = 500 * 1000,
  NS_PER_PREEMPTION_SAMPLE = 100 * 1000 * 1000,
  NS_PER_YIELD_SAMPLE = 10 * 1000 * 1000,
  BURST_NS = 100 * 1000 * 1000,
  GOLDEN_RATIO = 0x61c88647,
  MAX_NEW_THREADS = 16,
  LARGE_WRITE = 64 << 10,  // No logger writes that much at once.
  FILE_TYPE_BITS = 0170000,
  REGULAR_FILE = 0100000,
};

// Preallocated, as the scheduler's lock is held.
struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 32768);
  __type(key, __u32);
  __type(value, struct off_cpu_state);
} off_cpu SEC(".maps");

struct {
  __uint(type, BPF_MAP_TYPE_HASH);
  __uint(max_entries, 32768);
  __type(key, __u32);
  __type(value, struct python_walk);
} python_walks SEC(".maps");

// For `slow`, which needs lines and not whole stacks. User space sets it.
bool follows_wakers = 0;

// The places at which threads without Python frames have had their stacks copied, each with its thread.
struct {
  __uint(type, BPF_MAP_TYPE_LRU_HASH);
  __uint(max_entries, 32768);
  __type(key, __u64);
  __type(value, bool);
} places_sent SEC(".maps");

static __always_inline __u64 word_at(__u64 address) {
  __u64 value = 0;
  bpf_probe_read_user(&value, sizeof value, (void*)address);
  return value;
}

static __always_inline __u64 field_of(const struct profile_sample* moment, __s32 offset) {
  return *(const __u64*)(moment->scratch + (offset & (PYTHON_FRAME_HEAD - 1)));
}

// Python puts a new thread at the head of its list.
static __always_inline __u64 find_state(const struct python_walk* walk, struct task_struct* task) {
  const __u64 ident = tls_base_of(task);
  __u64 state = word_at(walk->states_field);
#pragma nounroll
  for (int i = 0; i < MAX_NEW_THREADS && state; ++i) {
    if (word_at(state + walk->state_ident) == ident) return state;
    state = word_at(state + walk->state_next);
  }
  return 0;
}

static __always_inline void read_python(struct profile_sample* moment, struct task_struct* task) {
  const __u32 tid = moment->tid;
  const __u32 pid = moment->pid;
  const struct python_walk* own = bpf_map_lookup_elem(&python_walks, &tid);
  const struct python_walk* walk = own ? own : bpf_map_lookup_elem(&python_walks, &pid);
  moment->python_depth = 0;
  moment->innermost_frame = 0;
  moment->collecting = 0;
  if (!walk) return;
  const __u64 state = own ? own->state : find_state(walk, task);
  if (!state) return;
  moment->collecting = (__u32)word_at(walk->collecting_field) == 1;
  __u64 frame = word_at(state + walk->state_frame);
  if (walk->in_holder >= 0) frame = word_at(frame + walk->in_holder);
  moment->cframe = word_at(state + walk->state_cframe);
  moment->innermost_frame = frame;
  const __u32 head_size = walk->head_size & (PYTHON_FRAME_HEAD - 1);
#pragma nounroll
  for (__u32 depth = 0; depth < MAX_PYTHON_DEPTH && frame; ++depth) {
    struct python_frame* copy = &moment->python[PYTHON_FRAME_SLOT(depth)];
    if (bpf_probe_read_user(moment->scratch, head_size, (void*)frame) != 0) break;
    copy->code = field_of(moment, walk->code);
    copy->instruction = field_of(moment, walk->instruction);
    copy->kind = field_of(moment, walk->kind);
    frame = copy->previous = field_of(moment, walk->previous);
    moment->python_depth = depth + 1;
  }
}

static __always_inline bool writes_file(struct task_struct* task, struct pt_regs* registers, __s64 syscall) {
  if (syscall != NR_WRITE && syscall != NR_PWRITE) return 0;
  if (BPF_CORE_READ(registers, SYSCALL_ARGUMENT_3) < LARGE_WRITE) return 0;
  const __u32 descriptor = BPF_CORE_READ(registers, SYSCALL_ARGUMENT_1);
  struct fdtable* table = BPF_CORE_READ(task, files, fdt);
  struct file* file = NULL;
  if (descriptor >= BPF_CORE_READ(table, max_fds)) return 0;
  bpf_probe_read_kernel((void*)&file, sizeof(void*), (void*)(BPF_CORE_READ(table, fd) + descriptor));
  return (BPF_CORE_READ(file, f_inode, i_mode) & FILE_TYPE_BITS) == REGULAR_FILE;
}

static __always_inline void send_pages(struct task_struct* task, __u64 key, __u64 size, const __u64 room) {
  struct profile_sample* moment = bpf_ringbuf_reserve(&profile_events, sizeof *moment + room, 0);
  if (!moment) return;
  struct pt_regs* registers = current_saved_registers();
  moment->pid = visible_id(BPF_CORE_READ(task, group_leader));
  moment->tid = visible_id(task);
  moment->key = key;
  moment->time_ns = bpf_ktime_get_ns();
  moment->syscall = (__s64)BPF_CORE_READ(registers, SYSCALL_NUMBER);
  read_registers(registers, moment->registers.value);
  moment->stack_address = moment->registers.value[REG_SP] & ~(STACK_PAGE_SIZE - 1ULL);
  moment->stack_size = size < room ? size : room;
  // A page of a large frame may never have been touched, so one that fails is not the end.
#pragma unroll
  for (__u64 offset = 0; offset < room; offset += STACK_PAGE_SIZE) {
    if (offset >= moment->stack_size) break;
    bpf_probe_read_user((char*)(moment + 1) + offset, STACK_PAGE_SIZE, (void*)(moment->stack_address + offset));
  }
  moment->writes_file = writes_file(task, registers, moment->syscall);
  read_python(moment, task);
  bpf_ringbuf_submit(moment, BPF_RB_NO_WAKEUP);
}

// Of the current thread, which in the scheduler is still the one that leaves.
static __always_inline void send_moment(__u64 key) {
  if (bpf_ringbuf_query(&profile_events, BPF_RB_AVAIL_DATA) > ROOM_FOR_STACKS) return;
  struct task_struct* task = current_task();
  struct pt_regs* registers = current_saved_registers();
  const __u64 bottom = BPF_CORE_READ(registers, STACK_POINTER) & ~(STACK_PAGE_SIZE - 1ULL);
  // A thread's own data lies at the top of its stack, except in the main thread.
  __u64 size = tls_base_of(task) - bottom;
  if (size > MAX_THREAD_STACK) size = BPF_CORE_READ(task, mm, start_stack) - bottom;
  if (size <= 4 * STACK_PAGE_SIZE) {
    send_pages(task, key, size, 4ULL * STACK_PAGE_SIZE);
  } else {
    send_pages(task, key, size, 12ULL * STACK_PAGE_SIZE);
  }
}

static __always_inline bool only_computes(struct task_struct* task) {
  const __u32 pid = visible_id(BPF_CORE_READ(task, group_leader));
  const __u32 tid = visible_id(task);
  const struct python_walk* walk = bpf_map_lookup_elem(&python_walks, &pid);
  // A thread without Python frames has only its native ones, unless those are of no interest anywhere.
  if (!walk || (walk->computing[0].start != 0 && !bpf_map_lookup_elem(&python_walks, &tid))) return 0;
  struct pt_regs* registers = current_saved_registers();
  const __u64 address = SAVED_REGISTER(registers, PROGRAM_COUNTER);
#pragma unroll
  for (int i = 0; i < MAX_COMPUTING_RANGES; ++i) {
    if (walk->computing[i].start <= address && address < walk->computing[i].end) return 1;
  }
  return 0;
}

// Python sleeps at one place on behalf of many lines. Native code has one stack for each, near enough.
static __always_inline bool is_worth_a_copy(const struct off_cpu_record* wait) {
  if (!follows_wakers) return 1;
  const __u64 place = wait->key + wait->tid;
  const bool sent = 1;
  if (bpf_map_lookup_elem(&python_walks, &wait->tid)) return 1;
  return !bpf_map_lookup_elem(&places_sent, &place) && bpf_map_update_elem(&places_sent, &place, &sent, BPF_ANY) == 0;
}

static __always_inline bool take_ration(__u64* until, __u64 now, __u64 cost) {
  if (*until > now) return 0;
  *until = (*until + BURST_NS > now ? *until : now - BURST_NS) + cost;
  return 1;
}

// A thread that spins on sched_yield beside others, as in a wait for a GPU, is seldom on a CPU when the timer comes.
// Libraries' own threads yield all the time, and no timeline is made of them.
static __always_inline void sample_if_yielding(struct off_cpu_state* state, __u64 now) {
  struct pt_regs* registers = current_saved_registers();
  const bool yields = (__s32)SAVED_REGISTER(registers, SYSCALL_NUMBER) == NR_SCHED_YIELD;
  if (!yields || now < state->preemptions_sampled_until) return;
  state->preemptions_sampled_until = now + NS_PER_YIELD_SAMPLE;
  const bool is_main = state->wait.tid == state->wait.pid;
  if (is_main || bpf_map_lookup_elem(&python_walks, &state->wait.tid)) send_moment(KEY_YIELDING);
}

static __always_inline struct off_cpu_state* timing_of(struct task_struct* task, __u64 start_ns) {
  const __u32 id = task->pid;
  const __u32 tgid = task->tgid;
  struct off_cpu_state* state = bpf_map_lookup_elem(&off_cpu, &id);
  if (state || !bpf_map_lookup_elem(&watched, &tgid)) return state;
  const struct off_cpu_state first = {
      .wait = {.pid = visible_id(task->group_leader), .tid = visible_id(task), .start_ns = start_ns}};
  if (bpf_map_update_elem(&off_cpu, &id, &first, BPF_NOEXIST) != 0) count(COUNTER_LOST_WAITS);
  return bpf_map_lookup_elem(&off_cpu, &id);
}

static __always_inline void leave_cpu(struct task_struct* task, bool preempted) {
  struct off_cpu_state* state = timing_of(task, 0);
  if (!state) return;
  if (state_of(task) & TASK_DEAD) {
    const __u32 id = task->pid;
    bpf_map_delete_elem(&off_cpu, &id);
    return;
  }
  struct pt_regs* registers = current_saved_registers();
  const __u64 place =
      SAVED_REGISTER(registers, STACK_POINTER) * GOLDEN_RATIO + SAVED_REGISTER(registers, PROGRAM_COUNTER);
  const bool sleeps = !preempted && state_of(task) != 0;
  const __u64 now = bpf_ktime_get_ns();
  state->wait.start_ns = now;
  state->wait.woken_ns = 0;
  state->wait.waker = 0;
  state->wait.key = sleeps ? place | 1ULL << 63 : KEY_PREEMPTED;
  if (follows_wakers && !sleeps) {
    sample_if_yielding(state, now);
  } else if (take_ration(sleeps ? &state->sleeps_sampled_until : &state->preemptions_sampled_until, now,
                         sleeps ? NS_PER_SLEEP_SAMPLE : NS_PER_PREEMPTION_SAMPLE) &&
             is_worth_a_copy(&state->wait)) {
    send_moment(state->wait.key);
  }
}

static __always_inline void note_rival(struct off_cpu_record* wait, struct task_struct* previous) {
  wait->rival = previous->pid == 0 ? RIVAL_NONE : current_is_watched() ? RIVAL_IN_JOB : RIVAL_OUTSIDE;
  if (wait->rival != RIVAL_OUTSIDE) return;
  wait->rival_pid = visible_id(previous->group_leader);
  BPF_CORE_READ_STR_INTO(&wait->rival_name, previous, group_leader, comm);
}

SEC("tp_btf/sched_waking")
int on_profiled_waking(__u64* ctx) {
  struct task_struct* sleeper = (struct task_struct*)ctx[0];
  struct off_cpu_state* state = timing_of(sleeper, sleeper->start_time);
  if (!state) return 0;
  state->wait.woken_ns = bpf_ktime_get_ns();
  const __u32 id = bpf_get_current_pid_tgid();
  const struct off_cpu_state* waker = bpf_map_lookup_elem(&off_cpu, &id);
  if (!waker) return 0;
  struct pt_regs* its_own = saved_registers(sleeper);
  struct pt_regs* ours = current_saved_registers();
  state->wait.waker = waker->wait.tid;
  state->wait.syscall = (__s32)SAVED_REGISTER(its_own, SYSCALL_NUMBER);
  state->wait.waker_syscall = (__s32)SAVED_REGISTER(ours, SYSCALL_NUMBER);
  return 0;
}

SEC("tp_btf/sched_switch")
int on_switch(__u64* ctx) {
  struct task_struct* next = (struct task_struct*)ctx[2];
  // One that we have not seen leave has been off since its start, or since before we began.
  struct off_cpu_state* state = timing_of(next, next->start_time);
  if (state && state->wait.start_ns != 0) {
    state->wait.end_ns = bpf_ktime_get_ns();
    note_rival(&state->wait, (struct task_struct*)ctx[1]);
    if (bpf_ringbuf_output(&profile_events, &state->wait, sizeof state->wait, BPF_RB_NO_WAKEUP) != 0) {
      count(COUNTER_LOST_WAITS);
    }
    state->wait.start_ns = 0;
  }
  leave_cpu((struct task_struct*)ctx[1], (ctx[0] & 1) != 0);
  return 0;
}

SEC("perf_event")
int on_timer(void* ctx) {
  (void)ctx;
  if (!current_is_watched()) return 0;
  if (follows_wakers && only_computes(current_task())) {
    send_pages(current_task(), KEY_RUNNING, 0, 0);
  } else {
    send_moment(KEY_RUNNING);
  }
  return 0;
}

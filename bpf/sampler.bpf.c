// Copies the registers and the top of the stack of a running thread, which cannot be read consistently from outside.
#include "common.h"

struct {
  __uint(type, BPF_MAP_TYPE_RINGBUF);
  __uint(max_entries, 2 * 1024 * 1024);
} samples SEC(".maps");

SEC("perf_event")
int sample_stack(void* ctx) {
  (void)ctx;
  struct stack_sample* sample = bpf_ringbuf_reserve(&samples, sizeof *sample, 0);
  if (!sample) return 0;
  sample->tid = visible_id(current_task());
  // The task's saved user registers are right both when the timer interrupts user code and when it hits a syscall.
  read_registers(current_saved_registers(), sample->registers.value);
  sample->address = sample->registers.value[REG_SP] & ~(STACK_PAGE_SIZE - 1ULL);
  sample->size = 0;
#pragma unroll
  for (__u64 offset = 0; offset < sizeof sample->data; offset += STACK_PAGE_SIZE) {
    if (bpf_probe_read_user(sample->data + offset, STACK_PAGE_SIZE, (void*)(sample->address + offset)) != 0) break;
    sample->size = offset + STACK_PAGE_SIZE;
  }
  bpf_ringbuf_submit(sample, 0);
  return 0;
}

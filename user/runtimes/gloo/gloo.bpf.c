// An entry probe on ProcessGroupGloo::enqueue(intrusive_ptr<AsyncWork>): the log of the collectives that a rank issues.
#include "probes.h"
// That brings the kernel's types, so it comes first.
#include "probe_record.h"

enum { VECTOR_SIZE = 24, MAX_OUTPUT_LISTS = 64 };

static __always_inline __u64 follow(__u64 address) {
  __u64 value = 0;
  bpf_probe_read_user(&value, sizeof value, (void*)address);
  return value;
}

// The work keeps a vector of vectors of tensors, which is found by its shape.
static __always_inline __u64 first_tensor(__u64 work) {
  __u64 words[OUTPUTS_WORDS];
  if (bpf_probe_read_user(words, sizeof words, (void*)(work + 8ULL * FIRST_OUTPUTS_WORD)) != 0) return 0;
#pragma unroll
  for (int i = 0; i + 2 < OUTPUTS_WORDS; ++i) {
    const __u64 size = words[i + 1] - words[i];
    const bool fits = size != 0 && size % VECTOR_SIZE == 0 && size / VECTOR_SIZE <= MAX_OUTPUT_LISTS;
    if (fits && words[i + 2] == words[i + 1]) return follow(follow(words[i]));
  }
  return 0;
}

SEC("uprobe")
int on_enqueue(struct pt_regs* ctx) {
  const __u64 cookie = probe_hit(ctx);
  struct collective_record* record = cookie ? reserve_record(cookie, sizeof *record) : NULL;
  if (!record) return 0;
  const __u64 work = follow(ctx->CALL_ARGUMENT_2);
  record->group = ctx->CALL_ARGUMENT_1;
  record->work_vtable = follow(work);
  bpf_probe_read_user(record->group_words, sizeof record->group_words, (void*)record->group);
  bpf_probe_read_user(record->tensor_words, sizeof record->tensor_words, (void*)first_tensor(work));
  submit_record(record);
  return 0;
}

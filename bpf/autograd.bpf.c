// Entry probes on the autograd engine: each hit is a step of a backward pass. There are no return probes, because
// they rewrite the return address, and a C++ exception that unwinds past it then terminates the job.
#include "common.h"

static __always_inline int step(enum probe_id probe) {
  if (!current_is_watched()) return 0;
  count(probe);
  struct thread_history* history = current_history();
  if (history) ++history->autograd_steps;
  return 0;
}

SEC("uprobe")
int on_thread_main(void* ctx) {
  (void)ctx;
  return step(PROBE_THREAD_MAIN);
}

SEC("uprobe")
int on_queue_pop(void* ctx) {
  (void)ctx;
  return step(PROBE_QUEUE_POP);
}

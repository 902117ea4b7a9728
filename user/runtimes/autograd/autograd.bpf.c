// An entry probe on the autograd engine: each hit is a step of a backward pass.
#include "probes.h"

SEC("uprobe")
int on_autograd_step(struct pt_regs* ctx) {
  struct thread_history* history = probe_hit(ctx) ? current_history() : NULL;
  if (history) ++history->autograd_steps;
  return 0;
}

// The syscall programs, which see a loop poll for a file. While they are attached, every syscall of the host takes the
// kernel's slow path, so that is only while some thread is suspected of such a loop.
// They hang on the raw tracepoints, which need neither kprobes nor a mounted tracefs.
#include "common.h"
#include "file_polls.h"

// The two programs are attached and detached one by one. A sleep that is counted while the checks are not seen would
// look like the end of the loop, so this turns both on and off at once.
volatile bool trace_syscalls = 0;

SEC("tp_btf/sys_enter")
int on_syscall_enter(__u64* ctx) {
  struct pt_regs* regs = (struct pt_regs*)ctx[0];
  const long nr = (long)ctx[1];
  const bool sleep = nr == NR_NANOSLEEP || nr == NR_CLOCK_NANOSLEEP ||
                     ((nr == NR_SELECT || nr == NR_PSELECT6) && regs->SYSCALL_ARGUMENT_1 == 0);
  if (!sleep || !trace_syscalls || !current_is_watched()) return 0;
  count(PROBE_SYSCALLS);
  struct thread_history* history = current_history();
  if (history) ++history->sleeps;
  return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(__u64* ctx) {
  struct pt_regs* regs = (struct pt_regs*)ctx[0];
  const long nr = (long)regs->SYSCALL_NUMBER;
  const struct file_event event = file_event_of(nr, regs, (long)ctx[1]);
  if (event.check == FILE_CHECK_NONE || !trace_syscalls || !current_is_watched()) return 0;
  count(PROBE_SYSCALLS);
  struct thread_history* history = current_history();
  if (history) record_file_event(history, &event, folder_of(nr, regs));
  return 0;
}

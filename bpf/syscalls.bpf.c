// The syscall programs, which see a loop poll for a file.
// The first two hang on the raw tracepoints, which need neither kprobes nor a mounted tracefs. While they are attached,
// every syscall of the host takes the kernel's slow path, so that is only until the loop's calls are known. The other
// two then follow those calls, on hardware breakpoints of that one thread.
#include "common.h"
#include "file_polls.h"

// The tracepoints are attached and detached one by one. A sleep that is counted while the checks are not seen would
// look like the end of the loop, so this turns both on and off at once. The breakpoints count while it is off.
volatile bool trace_syscalls = 0;

static __always_inline bool is_sleep(long nr, __u64 first_argument) {
  return nr == NR_NANOSLEEP || nr == NR_CLOCK_NANOSLEEP || ((nr == NR_SELECT || nr == NR_PSELECT6) && !first_argument);
}

SEC("tp_btf/sys_enter")
int on_syscall_enter(__u64* ctx) {
  struct pt_regs* regs = (struct pt_regs*)ctx[0];
  if (!is_sleep((long)ctx[1], regs->SYSCALL_ARGUMENT_1) || !trace_syscalls || !current_is_watched()) return 0;
  count(PROBE_SYSCALLS);
  struct thread_history* history = current_history();
  if (!history) return 0;
  ++history->sleeps;
  history->sites.sleep = regs->PROGRAM_COUNTER;
  return 0;
}

SEC("tp_btf/sys_exit")
int on_syscall_exit(__u64* ctx) {
  struct pt_regs* regs = (struct pt_regs*)ctx[0];
  const struct syscall call = {(long)regs->SYSCALL_NUMBER, regs->SYSCALL_ARGUMENT_1, regs->SYSCALL_ARGUMENT_2,
                               regs->SYSCALL_ARGUMENT_3,   regs->SYSCALL_ARGUMENT_4, (long)ctx[1]};
  const struct file_event event = file_event_of(&call);
  if (event.check == FILE_CHECK_NONE || !trace_syscalls || !current_is_watched()) return 0;
  count(PROBE_SYSCALLS);
  struct thread_history* history = current_history();
  if (history) record_file_event(history, &event, folder_of(&call), regs->PROGRAM_COUNTER);
  return 0;
}

SEC("perf_event")
int before_syscall(void* ctx) {
  (void)ctx;
#ifdef SYSCALL_RESULT
  struct pt_regs* regs = current_saved_registers();
  struct thread_history* history = current_history();
  if (!history) return 0;
  const long nr = (long)SAVED_REGISTER(regs, SYSCALL_RESULT);
  history->entered = nr + 1;
  if (!trace_syscalls && is_sleep(nr, SAVED_REGISTER(regs, SYSCALL_ARGUMENT_1))) ++history->sleeps;
#endif
  return 0;
}

SEC("perf_event")
int after_syscall(void* ctx) {
  (void)ctx;
#ifdef SYSCALL_RESULT
  struct pt_regs* regs = current_saved_registers();
  struct thread_history* history = current_history();
  if (!history || history->entered == 0) return 0;
  const struct syscall call = {(long)history->entered - 1,
                               SAVED_REGISTER(regs, SYSCALL_ARGUMENT_1),
                               SAVED_REGISTER(regs, SYSCALL_ARGUMENT_2),
                               SAVED_REGISTER(regs, SYSCALL_ARGUMENT_3),
                               SAVED_REGISTER(regs, SYSCALL_ARGUMENT_4),
                               (long)SAVED_REGISTER(regs, SYSCALL_RESULT)};
  history->entered = 0;
  const struct file_event event = file_event_of(&call);
  if (event.check == FILE_CHECK_NONE || trace_syscalls) return 0;
  count(PROBE_SYSCALLS);
  record_file_event(history, &event, folder_of(&call), SAVED_REGISTER(regs, PROGRAM_COUNTER));
#endif
  return 0;
}

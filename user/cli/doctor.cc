// Tries each thing that torchbpf needs for real, on a child of its own.
#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <filesystem>

#include "absl/strings/str_format.h"
#include "analysis/analysis.h"
#include "base/text.h"
#include "base/time.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "host/access.h"
#include "host/capturer.h"
#include "host/hardware_breakpoint.h"
#include "host/perf_stacks.h"
#include "host/process_memory.h"
#include "host/procfs.h"
#include "kernel/requirements.h"
#include "report/terminal.h"

namespace torchbpf {
namespace {

constexpr Nanos kPatience = 2 * kSecond;

class Checklist {
 public:
  // Without an `essential` one nothing works; without any other, something can go unseen.
  bool Add(absl::string_view name, const absl::Status& status, bool essential, absl::string_view detail = "") {
    const char* mark = status.ok() ? "ok" : essential ? "FAILED" : "limited";
    Line(mark, name, status.ok() ? detail : status.message());
    if (!status.ok() && status_ != kCouldNotRun) status_ = essential ? kCouldNotRun : kCouldNotSee;
    return status.ok();
  }

  void Line(const char* mark, absl::string_view name, absl::string_view detail) {
    absl::StrAppendFormat(&text_, "%-8s %-20s %s\n", mark, name, Printable(detail));
  }

  absl::StatusOr<int> Finish() const {
    const absl::Status printed = Print(
        absl::StrCat(text_, "\n",
                     status_ == kNoFinding     ? absl::StrCat("Everything works here. Try: ", SudoCommand(), " demo")
                     : status_ == kCouldNotSee ? "torchbpf works here, within the limits above."
                                               : "Only 'torchbpf analyze' works here until the failure above is fixed.",
                     "\n"));
    return ExitWith(printed, status_);
  }

 private:
  std::string text_;
  ExitStatus status_ = kNoFinding;
};

[[gnu::noinline]] void ProbeMe() { asm volatile(""); }

// Computes, sleeps and calls ProbeMe in turn, for as long as we live.
class Patient {
 public:
  Patient() : pid_(fork()) {
    if (pid_ != 0) return;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    for (const Nanos end = MonotonicNow() + 10 * kPatience; MonotonicNow() < end;) {
      for (const Nanos until = MonotonicNow() + kMillisecond; MonotonicNow() < until;) {
      }
      ProbeMe();
      SleepFor(kMillisecond);
    }
    _exit(0);
  }
  ~Patient() { End(); }
  Patient(const Patient&) = delete;
  Patient& operator=(const Patient&) = delete;

  int pid() const { return pid_; }
  void End() {
    if (pid_ <= 0) return;
    kill(pid_, SIGKILL);
    waitpid(std::exchange(pid_, 0), nullptr, 0);
  }

 private:
  int pid_;
};

absl::Status Require(bool works, absl::string_view otherwise) {
  return works ? absl::OkStatus() : absl::UnavailableError(otherwise);
}

bool Fires(const Tracer& tracer, uint32_t probe) {
  const Nanos deadline = MonotonicNow() + kPatience;
  while (tracer.Counter(probe) == 0 && MonotonicNow() < deadline) SleepFor(kMillisecond);
  return tracer.Counter(probe) > 0;
}

bool UprobeFires(const Tracer& tracer, int pid) {
  constexpr uint64_t kProbe = PROBE_WAKEUPS + 1;
  const auto address = reinterpret_cast<Address>(&ProbeMe);
  for (const Mapping& mapping : ReadMappings(getpid()).value_or(std::vector<Mapping>())) {
    if (address < mapping.start || address >= mapping.end) continue;
    const absl::StatusOr<Link> link = tracer.AttachUprobe(
        ProbesOf(AllRuntimes())[0].program, pid, mapping.path, address - mapping.start + mapping.offset,
        kProbe << PROBE_NUMBER_SHIFT, {static_cast<uint64_t>(pid), address});
    return link.ok() && Fires(tracer, kProbe);
  }
  return false;
}

bool CanOpenMappedFiles(int pid) {
  std::error_code error;
  const std::filesystem::directory_iterator first(ProcPath(pid, "map_files"), error);
  return first != std::filesystem::directory_iterator() && UniqueFd(open(first->path().c_str(), O_PATH | O_CLOEXEC));
}

bool BreakpointWorks(int pid) {
  const std::unique_ptr<Breakpoint> breakpoint = SetHardwareBreakpoint(pid, reinterpret_cast<Address>(&ProbeMe));
  const Nanos deadline = MonotonicNow() + kPatience;
  while (breakpoint && !breakpoint->WasHit() && MonotonicNow() < deadline) SleepFor(kMillisecond);
  return breakpoint && breakpoint->WasHit();
}

void ListFallbacks(const Tracer& tracer, Checklist& list) {
  for (const auto& [helper, instead] : {std::pair(Feature::kTaskPtRegs, "registers are read off the kernel's stack"),
                                        {Feature::kAttachCookie, "probes are told apart by their address"},
                                        {Feature::kTaskStorage, "a hash map keeps the history of 8,192 threads"}}) {
    if (!tracer.Has(helper)) list.Line("fallback", NameOfFeature(helper), absl::StrCat("is missing, so ", instead));
  }
}

void CheckKernel(Tracer& tracer, Patient& patient, Checklist& list) {
  const int pid = patient.pid();
  tracer.Watch(pid);
  const bool listed = tracer.ListThreads().value_or(std::vector<thread_record>()).size() == 1;
  if (!list.Add("task iterator", Require(listed, "it lists no threads. torchbpf needs Linux 5.10 or later."), true,
                "sees threads that hung before we attached")) {
    return;
  }
  const bool readable = ProcessMemory(pid).Read<char>(reinterpret_cast<Address>(&kPatience)).has_value();
  list.Add(
      "reading memory",
      Require(readable, "process_vm_readv is refused. Grant CAP_SYS_PTRACE, and set kernel.yama.ptrace_scope below 3."),
      true, "stacks and lock owners");
  list.Add("mapped files",
           Require(CanOpenMappedFiles(pid),
                   "libraries that were deleted or replaced cannot be read. Grant CAP_CHECKPOINT_RESTORE."),
           false, "deleted libraries, and those of containers");
  list.Add("file iterator", tracer.ListFiles().status(), false, "pipes, sockets and file locks");
  const auto syscalls = tracer.AttachSyscalls();
  list.Add("syscall programs",
           Require(syscalls.ok() && Fires(tracer, PROBE_SYSCALLS),
                   "no lock file polls. Use a kernel with CONFIG_FTRACE_SYSCALLS=y."),
           false, "lock file polls");
  list.Add(
      "wake-ups",
      Require(tracer.AttachWakeups().ok(), "who wakes a thread is not known. Use a kernel with CONFIG_BPF_EVENTS=y."),
      false, "who wakes a thread, locks that are retried with a timeout");
  list.Add("uprobes",
           Require(UprobeFires(tracer, pid), "no autograd probes. Use a kernel with CONFIG_UPROBE_EVENTS=y."), false,
           "autograd progress");
  list.Add("sampler",
           Require(!tracer.Sample({pid}, kPatience).empty(),
                   "running threads get rough stacks. Allow perf_event_open (kernel.perf_event_paranoid, seccomp)."),
           false, "stacks of running threads");
  list.Add(
      "breakpoints",
      Require(
          BreakpointWorks(pid),
          "a long wait for a GPU is told from many short ones only by collectives, and timing a polled lock "
          "slows the host's system calls. Use a kernel with CONFIG_HAVE_HW_BREAKPOINT=y, and allow perf_event_open."),
      false, "progress of threads that spin for a GPU");
  const bool followed = tracer.FollowLifecycle().ok();
  patient.End();
  list.Add("forks and exits",
           Require(followed && !tracer.TakeExits().empty(),
                   "orphaned children may be missed. Use a kernel with CONFIG_BPF_EVENTS=y."),
           false, "descendants are followed");
}

void CheckWithoutBpf(int pid, Checklist& list) {
  const bool readable = CheckAccess(pid).ok() && ProcessMemory(pid).Read<char>(reinterpret_cast<Address>(&kPatience));
  const absl::Status refusal =
      CheckAccess(pid).ok() ? absl::UnavailableError("process_vm_readv is refused. Allow it in the seccomp profile.")
                            : CheckAccess(pid);
  if (!list.Add("reading memory", readable ? absl::OkStatus() : refusal, true, "stacks and lock owners")) return;
  list.Add("late attach",
           Require(PtraceScope() == 0 || CheckAccess(getppid()).ok(),
                   "kernel.yama.ptrace_scope lets torchbpf read only what it has started. Start your job with "
                   "'torchbpf run -- COMMAND'."),
           false, "your own jobs can be read after they have hung");
  list.Add("sampler",
           Require(!CopyStacksByPerf({pid}, kPatience).empty(),
                   "running threads show only their Python frames, so one that spins for a GPU is not understood. "
                   "That takes perf_event_open (kernel.perf_event_paranoid of 2 or less, seccomp)."),
           false, "stacks of running threads");
}

void CheckJob(JobOptions job, Checklist& list) {
  job.threshold = kMillisecond;
  const absl::StatusOr<Snapshot> snapshot = engine::Observe(job, ConsoleHooks());
  if (!list.Add("the job", snapshot.status(), true, "can be watched")) return;
  const Inspection& inspection = snapshot->inspections.back();
  for (const Process& process : inspection.processes) {
    const auto could_hide = [&](const Gap& gap) { return gap.pid == process.pid && gap.could_hide_finding; };
    if (process.zombie || std::ranges::any_of(inspection.gaps, could_hide)) continue;
    list.Add(absl::StrCat("pid ", process.pid), absl::OkStatus(), false,
             process.python_version.empty() ? process.name.str() : "Python " + process.python_version.str());
  }
  for (const Gap& gap : inspection.gaps) {
    list.Add(gap.code.name(), Require(!gap.could_hide_finding, gap.message), false, gap.message);
  }
}

}  // namespace

absl::StatusOr<int> Doctor(const JobOptions& job) {
  Checklist list;
  utsname host{};
  uname(&host);
  Patient patient;
  if (!list.Add("/proc", ResolvePid(patient.pid()).status(), true, "matches our PID namespace") ||
      !list.Add("kernel", FeatureSet::Allowed().status(), true, absl::StrCat("Linux ", host.release))) {
    return list.Finish();
  }
  const absl::StatusOr<std::unique_ptr<Tracer>> tracer = Tracer::Load();
  if (list.Add("BPF programs", tracer.status(), false, "accepted by the verifier")) {
    ListFallbacks(**tracer, list);
    CheckKernel(**tracer, patient, list);
  } else {
    list.Line("fallback", "without BPF", "all commands but daemon work from /proc, and say what they cannot see");
    CheckWithoutBpf(patient.pid(), list);
  }
  if (!job.pids.empty()) CheckJob(job, list);
  return list.Finish();
}

}  // namespace torchbpf

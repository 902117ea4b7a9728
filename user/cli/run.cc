#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "host/access.h"
#include "kernel/requirements.h"
#include "torchbpf/kernel_ledger.h"

namespace torchbpf {

namespace {

// The library lies beside us in a build folder, and under lib when installed.
absl::Status InjectCupti() {
  const std::string folder(Dirname(ReadLink("/proc/self/exe")));
  for (const std::string& place : {folder, absl::StrCat(Dirname(folder), "/lib/torchbpf")}) {
    const std::string library = absl::StrCat(place, "/", kLedgerLibrary);
    if (access(library.c_str(), R_OK) != 0) continue;
    setenv("CUDA_INJECTION64_PATH", library.c_str(), 1);
    return absl::OkStatus();
  }
  return absl::NotFoundError(
      absl::StrCat("--cupti needs ", kLedgerLibrary, ", which is not in ", folder,
                   ". Build again with CUDA_HOME set to a toolkit that has CUPTI, or leave out --cupti."));
}

}  // namespace

absl::StatusOr<int> Run(const std::vector<std::string>& command, bool cupti, CaptureOptions capture,
                        const ReportOptions& report) {
  if (const absl::Status status = cupti ? InjectCupti() : absl::OkStatus(); !status.ok()) return status;
  // A script that reads our JSON must find nothing else on standard output.
  absl::StatusOr<Child> job = Child::Start(command, report.format == Format::kJson ? STDERR_FILENO : STDOUT_FILENO);
  if (!job.ok()) return job.status();
  if (PtraceScope() == 1 && !CheckPrivileges().ok()) job->AdoptOrphans();
  capture.pids = {job->pid()};
  bool started = false;
  absl::StatusOr<int> verdict = Follow(capture, report,
                                       {.on_armed =
                                            [&] {
                                              job->Release();
                                              started = true;
                                            },
                                        .job_ended = [&] { return job->ExitStatus().has_value(); },
                                        .status_line = false});
  if (!started) return verdict;

  // Ctrl-C reaches the job from the terminal. We send it nothing, but give it a moment before we take the prompt back.
  const Nanos deadline = MonotonicNow() + kSecond;
  while (!job->ExitStatus() && MonotonicNow() < deadline) SleepFor(10 * kMillisecond);
  const std::optional<int> status = job->ExitStatus();
  if (!status) Say(absl::StrCat("the job goes on as pid ", job->pid()));
  return status && !StopRequested() ? *status : verdict;
}

}  // namespace torchbpf

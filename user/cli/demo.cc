#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>

#include <csignal>
#include <cstdlib>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_cat.h"
#include "analysis/analysis.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/console.h"

namespace torchbpf {
namespace {

constexpr absl::string_view kJob =
#include "demo_job.py.inc"
    ;

constexpr int kStartTimeoutMs = 180'000;

bool HasTorch(const std::string& python) {
  absl::StatusOr<Child> check =
      Child::Start({python, "-c", "import importlib.util as u; exit(not u.find_spec('torch'))"});
  if (check.ok()) check->Release();
  return check.ok() && check->ExitStatus(/*block=*/true) == 0;
}

// An active environment, the one that we are installed in, or the one that tools/setup makes beside the build folder.
std::string FindPython() {
  std::vector<std::string> prefixes;
  for (const char* variable : {"VIRTUAL_ENV", "CONDA_PREFIX"}) {
    if (const char* prefix = std::getenv(variable)) prefixes.emplace_back(prefix);
  }
  const std::string own(Dirname(Dirname(ReadLink("/proc/self/exe"))));
  prefixes.insert(prefixes.end(), {own, own + "/.venv"});
  for (const std::string& prefix : prefixes) {
    std::string python = prefix + "/bin/python";
    if (access(python.c_str(), X_OK) == 0 && HasTorch(python)) return python;
  }
  return "python3";
}

absl::StatusOr<int> Explain(const std::string& python, const std::string& script, const ReportOptions& report) {
  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return ErrnoStatus(errno);
  const UniqueFd output(ends[0]);
  absl::StatusOr<Child> job = Child::Start({python, "-W", "ignore", script}, ends[1]);
  close(ends[1]);
  if (!job.ok()) return job.status();
  const absl::Cleanup end_job = [&] {
    if (!job->ExitStatus()) kill(job->pid(), SIGKILL);
    job->ExitStatus(/*block=*/true);
  };
  CatchStopSignals();
  job->Release();
  pollfd hanging{output.get(), POLLIN, 0};
  if (poll(&hanging, 1, kStartTimeoutMs) != 1 || (hanging.revents & POLLIN) == 0) {
    return absl::FailedPreconditionError("the demo's job did not start. Name a working Python with --python.");
  }

  Say(absl::StrCat("the job has hung. This is what 'torchbpf watch --once --pid ", job->pid(), "' says:"));
  absl::StatusOr<int> verdict = Watch({.pids = {job->pid()}, .user_code = report.user_code}, {.once = true}, report);
  if (!verdict.ok()) return verdict;
  if (*verdict != kFinding) {
    return absl::InternalError("the demo's hang was not found. Run 'torchbpf doctor' to see why.");
  }
  return 0;
}

}  // namespace

absl::StatusOr<int> Demo(const std::string& python, const ReportOptions& report) {
  const std::string interpreter = python.empty() ? FindPython() : python;
  Say(HasTorch(interpreter)
          ? "starting a PyTorch job that hangs in backward()"
          : absl::StrCat(
                interpreter,
                " has no PyTorch, so the job hangs without it. For the real thing, name another with --python."));

  std::string folder = "/tmp/torchbpf-demo-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) {
    return absl::UnavailableError(absl::StrCat("cannot make a folder in /tmp: ", ErrnoStatus(errno).message()));
  }
  const std::string script = folder + "/train.py";
  const absl::Cleanup remove_folder = [&] {
    unlink(script.c_str());
    rmdir(folder.c_str());
  };
  // The job runs as the user who ran sudo.
  const UniqueFd file(open(script.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0644));
  if (!WriteAll(file.get(), kJob).ok() || fchmod(file.get(), 0644) != 0 || chmod(folder.c_str(), 0755) != 0) {
    return absl::UnavailableError("cannot write the demo's script to /tmp. Free some space there.");
  }
  return Explain(interpreter, script, report);
}

}  // namespace torchbpf

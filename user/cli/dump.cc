#include <fcntl.h>
#include <sys/stat.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

#include "analysis/analysis.h"
#include "base/text.h"
#include "cli/child.h"
#include "cli/commands.h"
#include "cli/console.h"
#include "cli/observe.h"
#include "daemon/discovery.h"
#include "kernel/requirements.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxProcesses = 1 << 20;

std::vector<int> PyTorchProcesses() {
  std::vector<int> pids = NumberedEntries("/proc", kMaxProcesses);
  std::erase_if(pids, [](int pid) { return !UsesTorchOrNccl(pid) || !ResolvePid(pid).ok(); });
  return pids;
}

// Written under another name and then renamed, so that a failure leaves any earlier file whole, and a link that
// someone has planted at the path is replaced and not followed. It is made first, to fail before the long part.
class OutputFile {
 public:
  explicit OutputFile(std::string path) : path_(std::move(path)) {}
  ~OutputFile() {
    if (!temporary_.empty()) unlink(temporary_.c_str());
  }
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;

  absl::Status Create() {
    struct stat info {};
    const bool exists = lstat(path_.c_str(), &info) == 0;
    if (path_ == "-" || path_ == "/dev/stdout") {
      fd_ = UniqueFd(dup(STDOUT_FILENO));
    } else if (exists && !S_ISREG(info.st_mode) && !S_ISLNK(info.st_mode)) {
      fd_ = UniqueFd(open(path_.c_str(), O_WRONLY | O_CLOEXEC | O_NOFOLLOW | O_NOCTTY));
    } else {
      std::string name = path_ + ".XXXXXX";
      fd_ = UniqueFd(mkostemp(name.data(), O_CLOEXEC));
      if (fd_) temporary_ = name;
    }
    return fd_ ? absl::OkStatus() : Failure(ErrnoStatus(errno));
  }

  absl::Status Commit(absl::string_view data) {
    if (const absl::Status status = WriteAll(fd_.get(), data); !status.ok()) return Failure(status);
    if (temporary_.empty()) return absl::OkStatus();
    // The file is private, and its reader is to need no sudo.
    if (const std::optional<User> user = InvokingUser(); user && fchown(fd_.get(), user->uid, user->gid) != 0) {
      Say(absl::StrCat(path_, " stays root's: ", ErrnoStatus(errno).message()));
    }
    if (fsync(fd_.get()) != 0 || std::rename(temporary_.c_str(), path_.c_str()) != 0) {
      return Failure(ErrnoStatus(errno));
    }
    temporary_.clear();
    return absl::OkStatus();
  }

 private:
  absl::Status Failure(const absl::Status& cause) const {
    return absl::UnavailableError(absl::StrCat("cannot write ", path_, ": ", cause.message(),
                                               ". Give -o another file, or - for standard output."));
  }

  std::string path_;
  std::string temporary_;
  UniqueFd fd_;
};

}  // namespace

absl::StatusOr<int> Dump(CaptureOptions capture, bool all, const std::string& path) {
  if (all && CheckPrivileges().ok()) {
    std::ranges::copy(PyTorchProcesses(), std::back_inserter(capture.pids));
    if (capture.pids.empty()) {
      return absl::NotFoundError("no process on this host has loaded PyTorch. Name one with --pid.");
    }
  }
  CatchStopSignals();
  OutputFile file(path);
  if (const absl::Status status = file.Create(); !status.ok()) return status;
  const absl::StatusOr<Snapshot> snapshot = ObserveOnce(capture);
  if (!snapshot.ok()) return snapshot.status();
  if (snapshot->looks.back().threads.empty()) {
    return absl::NotFoundError(
        "the job ended before it could be saved. Use 'torchbpf run' to watch one from its start.");
  }
  if (const absl::Status status = file.Commit(SerializeSnapshot(*snapshot)); !status.ok()) return status;
  const Report report = Analyze(*snapshot, capture.threshold);
  Say(absl::StrCat("saved ", Count(report.thread_count, "thread"), " with ", Count(report.findings.size(), "finding"),
                   ". Read it with: torchbpf analyze ", path == "-" ? "FILE" : path));
  return 0;
}

}  // namespace torchbpf

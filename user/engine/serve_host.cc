#include "engine/serve_host.h"

#include "absl/strings/str_cat.h"
#include "base/time.h"
#include "daemon/daemon.h"
#include "engine/live_source.h"
#include "host/library_copies.h"

namespace torchbpf::engine {

namespace {

constexpr uint64_t kDiskLeftFree = uint64_t{2} << 30;
// One job must not keep it from the others, nor take the unit's gigabyte.
constexpr size_t kProcessesOfAJob = 2048;
constexpr size_t kThreadsOfAJob = 8192;
constexpr size_t kDescriptorsOfAJob = 1 << 17;
constexpr Nanos kTimeForAJob = kSecond;

}  // namespace

absl::Status ServeHost(const DaemonOptions& options, const Hooks& hooks) {
  const absl::StatusOr<std::unique_ptr<Capturer>> capturer =
      AttachTo({.pids = options.pids, .socket = options.socket, .user_code = options.user_code}, hooks);
  if (!capturer.ok()) return capturer.status();
  if (!(*capturer)->bpf_refusal().ok()) return (*capturer)->bpf_refusal();
  if (absl::Status status = CheckProc(); !status.ok()) return status;
  absl::StatusOr<OwnFolder> folder = OwnFolder::Open(options.state_dir, options.max_disk);
  if (!folder.ok()) return folder.status();
  const absl::StatusOr<std::unique_ptr<Metrics>> metrics = Metrics::Serve(options.listen);
  if (!metrics.ok()) return metrics.status();
  absl::StatusOr<OwnersSocket> socket = options.socket.empty() ? OwnersSocket() : OwnersSocket::Listen(options.socket);
  if (!socket.ok()) {
    hooks.on_note(absl::StrCat("users cannot ask for snapshots at ", options.socket, ": ", socket.status().message(),
                               ". Give another --socket."));
    socket = OwnersSocket();
  }
  hooks.on_note(absl::StrCat("serving http://", (*metrics)->address(), "/metrics; threshold ",
                             FormatDuration(options.threshold), "; incidents go to ", options.state_dir));
  KeepCopiesIn(options.state_dir, options.max_disk + kDiskLeftFree);
  (*capturer)->SetLimits({.processes = kProcessesOfAJob,
                          .threads = kThreadsOfAJob,
                          .descriptors = kDescriptorsOfAJob,
                          .time = kTimeForAJob});
  LiveSource source(**capturer);
  source.ServeHost(/*discover=*/options.pids.empty());
  return Daemon(options, source, *std::move(folder), **metrics, *std::move(socket), {hooks.on_note, hooks.should_stop})
      .Run();
}

}  // namespace torchbpf::engine

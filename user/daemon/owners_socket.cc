#include "daemon/owners_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/folders.h"
#include "base/time.h"
#include "process/procfs.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxClients = 16;
constexpr ptrdiff_t kMaxClientsOfUser = 4;
constexpr Nanos kClientLimit = 15 * kSecond;
constexpr Nanos kAfterRefusal = 50 * kMillisecond;
constexpr mode_t kEveryone = 0666;

absl::StatusOr<UniqueFd> Reach(const std::string& path, int flags, int (*how)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return ErrnoStatus(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!fd || how(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return ErrnoStatus(errno);
  return fd;
}

}  // namespace

bool Owns(uid_t uid, const Process& process) {
  if (uid == 0) return true;
  const std::vector<int64_t> uids =
      NumbersOnLine(ReadFile(ProcPath(process.pid, "status"), 1 << 20).value_or(""), "Uid:");
  // The files of a process that has gained privileges, or has asked not to be dumped, are root's.
  struct stat info {};
  return !uids.empty() && std::ranges::count(uids, uid) == std::ssize(uids) &&
         (process.zombie || (stat(ProcPath(process.pid, "status").c_str(), &info) == 0 && info.st_uid == uid));
}

absl::StatusOr<OwnersSocket> OwnersSocket::Listen(const std::string& path) {
  if (Reach(path, SOCK_NONBLOCK, connect).ok()) return absl::AlreadyExistsError("another daemon listens there");
  if (const auto folder = OpenFolderOf(path, {.create = 0755}); !folder.ok()) return folder.status();
  if (struct stat info{}; lstat(path.c_str(), &info) == 0 && S_ISSOCK(info.st_mode)) unlink(path.c_str());
  const mode_t mask = umask(~kEveryone & ACCESSPERMS);
  absl::StatusOr<UniqueFd> listener = Reach(path, SOCK_NONBLOCK, bind);
  umask(mask);
  if (!listener.ok()) return listener.status();
  if (listen(listener->get(), kMaxClients) != 0) return ErrnoStatus(errno);
  OwnersSocket socket;
  socket.listener_ = *std::move(listener);
  return socket;
}

void OwnersSocket::Accept() {
  UniqueFd connection(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (connection && getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
      clients_.size() < kMaxClients && std::ranges::count(clients_, peer.uid, &Client::uid) < kMaxClientsOfUser) {
    clients_.push_back({std::move(connection), peer.uid, MonotonicNow() + kClientLimit});
  } else {
    SleepFor(kAfterRefusal);  // Or a user could keep us busy refusing.
  }
}

void OwnersSocket::Serve(Nanos until) {
  std::vector<pollfd> polled = {{listener_.get(), POLLIN, 0}};
  for (const Client& client : clients_) {
    if (client.answer) polled.push_back({client.connection.get(), POLLOUT, 0});
  }
  const Nanos left = std::max<Nanos>(until - MonotonicNow(), 0);
  const timespec timeout{left / kSecond, left % kSecond};
  if (ppoll(polled.data(), polled.size(), &timeout, nullptr) > 0 && polled[0].revents != 0) Accept();
  clients_.remove_if([](Client& client) {
    if (!client.answer) return false;
    const ssize_t sent = send(client.connection.get(), client.answer->data(), client.answer->size(), MSG_NOSIGNAL);
    if (sent > 0) client.answer->erase(0, sent);
    return client.answer->empty() || (sent < 0 && errno != EAGAIN) || MonotonicNow() > client.deadline;
  });
}

absl::StatusOr<std::string> AskDaemon(const std::string& path) {
  const absl::StatusOr<UniqueFd> connection = Reach(path, 0, connect);
  if (!connection.ok()) return absl::NotFoundError(connection.status().message());
  const timeval limit{kClientLimit / kSecond, 0};
  setsockopt(connection->get(), SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
  absl::StatusOr<std::string> answer = ReadAll(connection->get(), kMaxSnapshotSize);
  if (answer.ok() && !answer->empty()) return answer;
  return absl::UnavailableError(
      absl::StrCat("the daemon at ", path, " gave no answer. Try again, or run the same command with sudo."));
}

}  // namespace torchbpf

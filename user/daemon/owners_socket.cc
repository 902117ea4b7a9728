#include "daemon/owners_socket.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "base/folders.h"
#include "base/time.h"
#include "host/procfs.h"
#include "snapshot/snapshot_file.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxClients = 16;
constexpr ptrdiff_t kMaxClientsOfUser = 4;
constexpr Nanos kClientLimit = 15 * kSecond;
constexpr Nanos kAfterRefusal = 50 * kMillisecond;
constexpr mode_t kEveryone = 0666;
constexpr size_t kMaxRequestSize = 256;
constexpr const char* kIncidentsSuffix = "-incidents";

absl::StatusOr<UniqueFd> Reach(const std::string& path, int flags, int (*how)(int, const sockaddr*, socklen_t)) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.size() >= sizeof address.sun_path) return ErrnoStatus(ENAMETOOLONG);
  path.copy(address.sun_path, path.size());
  UniqueFd fd(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | flags, 0));
  if (!fd || how(fd.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) return ErrnoStatus(errno);
  return fd;
}

// False if the client has gone, or says too much.
bool Receive(OwnersSocket::Client& client) {
  std::array<char, kMaxRequestSize> bytes{};
  const ssize_t size = recv(client.connection.get(), bytes.data(), bytes.size(), 0);
  if (size <= 0) return size < 0 && errno == EAGAIN;
  std::string& request = client.request->append(bytes.data(), size);
  client.whole_request = request.back() == '\n';
  if (client.whole_request) request.pop_back();
  return request.size() < kMaxRequestSize;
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

uid_t OwnerOf(const Process& process) {
  if (process.zombie) return ReadStatus(process.pid).value_or(TaskStatus{}).uid;
  struct stat info {};
  return stat(ProcPath(process.pid, "status").c_str(), &info) == 0 ? info.st_uid : 0;
}

absl::StatusOr<OwnersSocket> OwnersSocket::Listen(const std::string& path) {
  if (Reach(path, SOCK_NONBLOCK, connect).ok()) return absl::AlreadyExistsError("another daemon listens there");
  if (const auto folder = OpenFolderOf(path, {.create = 0755}); !folder.ok()) return folder.status();
  OwnersSocket socket;
  for (const size_t index : {0, 1}) {
    const std::string name = index == 0 ? path : path + kIncidentsSuffix;
    if (struct stat info{}; lstat(name.c_str(), &info) == 0 && S_ISSOCK(info.st_mode)) unlink(name.c_str());
    const mode_t mask = umask(~kEveryone & ACCESSPERMS);
    absl::StatusOr<UniqueFd> listener = Reach(name, SOCK_NONBLOCK, bind);
    umask(mask);
    if (!listener.ok()) return listener.status();
    if (listen(listener->get(), kMaxClients) != 0) return ErrnoStatus(errno);
    socket.listeners_.at(index) = *std::move(listener);
  }
  return socket;
}

void OwnersSocket::Accept(size_t listener) {
  UniqueFd connection(accept4(listeners_.at(listener).get(), nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK));
  ucred peer{};
  socklen_t size = sizeof peer;
  if (connection && getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 &&
      clients_.size() < kMaxClients && std::ranges::count(clients_, peer.uid, &Client::uid) < kMaxClientsOfUser) {
    clients_.push_back({std::move(connection), peer.uid, MonotonicNow() + kClientLimit});
    if (listener == 1) clients_.back().request.emplace();
  } else {
    SleepFor(kAfterRefusal);  // Or a user could keep us busy refusing.
  }
}

void OwnersSocket::Serve(Nanos until) {
  const auto sends = [](const Client& client) { return client.request && !client.whole_request; };
  std::vector<pollfd> polled = {{listeners_[0].get(), POLLIN, 0}, {listeners_[1].get(), POLLIN, 0}};
  for (const Client& client : clients_) {
    if (client.answer) polled.push_back({client.connection.get(), POLLOUT, 0});
    if (sends(client)) polled.push_back({client.connection.get(), POLLIN, 0});
  }
  const Nanos left = std::max<Nanos>(until - MonotonicNow(), 0);
  const timespec timeout{left / kSecond, left % kSecond};
  ppoll(polled.data(), polled.size(), &timeout, nullptr);
  for (size_t listener = 0; listener < listeners_.size(); ++listener) {
    if (polled[listener].revents != 0) Accept(listener);
  }
  clients_.remove_if([&](Client& client) {
    if (sends(client)) return !Receive(client) || MonotonicNow() > client.deadline;
    if (!client.answer) return false;
    const ssize_t sent = send(client.connection.get(), client.answer->data(), client.answer->size(), MSG_NOSIGNAL);
    if (sent > 0) client.answer->erase(0, sent);
    return client.answer->empty() || (sent < 0 && errno != EAGAIN) || MonotonicNow() > client.deadline;
  });
}

absl::StatusOr<std::string> AskDaemon(const std::string& path, const std::optional<std::string>& request) {
  const absl::Status no_answer = absl::UnavailableError(
      absl::StrCat("the daemon at ", path, " gave no answer. Try again, or run the same command with sudo."));
  // A command may have many questions, and is to wait in vain only once.
  static std::set<std::string> stuck;
  if (stuck.contains(path)) return no_answer;
  const absl::StatusOr<UniqueFd> connection = Reach(request ? path + kIncidentsSuffix : path, SOCK_NONBLOCK, connect);
  if (connection.status() == ErrnoStatus(EAGAIN)) return no_answer;  // It has accepted no one for long.
  if (!connection.ok()) return absl::NotFoundError(connection.status().message());
  if (request) send(connection->get(), (*request + "\n").c_str(), request->size() + 1, MSG_NOSIGNAL);
  std::string answer;
  std::array<char, 32768> bytes{};
  for (const Nanos deadline = MonotonicNow() + kClientLimit; answer.size() <= kMaxSnapshotSize;) {
    pollfd polled{connection->get(), POLLIN, 0};
    const Nanos left = deadline - MonotonicNow();
    if (left <= 0 || poll(&polled, 1, static_cast<int>(left / kMillisecond)) <= 0) break;
    const ssize_t size = recv(connection->get(), bytes.data(), bytes.size(), 0);
    if (size <= 0) return size == 0 && !answer.empty() ? absl::StatusOr<std::string>(answer) : no_answer;
    answer.append(bytes.data(), size);
  }
  stuck.insert(path);
  return no_answer;
}

}  // namespace torchbpf

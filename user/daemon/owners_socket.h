// The unix sockets on which users get what is theirs. The kernel says who a client is, and the daemon answers and hangs
// up. On the first, a client sends nothing, and gets a snapshot of its processes. On the second, it sends a line: an
// empty one for the names of its incidents, or a name for that incident.
#pragma once

#include <sys/types.h>

#include <array>
#include <list>
#include <optional>
#include <set>
#include <string>

#include "absl/status/statusor.h"
#include "base/files.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr const char* kDefaultSocket = "/run/torchbpf/socket";

// Whether the user could attach a debugger to the process. Root may to any.
bool Owns(uid_t uid, const Process& process);
// Nearly the same, and cheap enough for each inspection: root for one that has changed its user, or has just ended.
uid_t OwnerOf(const Process& process);

// It never blocks, whatever the clients do.
class OwnersSocket {
 public:
  struct Client {
    UniqueFd connection;
    uid_t uid = 0;
    Nanos deadline = 0;
    std::optional<std::string> answer;   // What is left to send, once the daemon has filled it in.
    std::optional<std::string> request;  // On the second socket: what has come so far.
    bool whole_request = false;

    bool wants_snapshot() const { return !answer && !request; }
    bool wants_incident() const { return !answer && whole_request; }
  };

  OwnersSocket() = default;
  static absl::StatusOr<OwnersSocket> Listen(const std::string& path);

  // Takes in new clients and sends what it can. Returns at `until`, on a signal, or when a client has come.
  void Serve(Nanos until);

  std::list<Client>& clients() { return clients_; }

 private:
  void Accept(size_t listener);

  std::array<UniqueFd, 2> listeners_;
  std::list<Client> clients_;
};

// The client's side. Fails with kNotFound if no daemon is there, and with kUnavailable if it does not answer in time.
absl::StatusOr<std::string> AskDaemon(const std::string& path,
                                      const std::optional<std::string>& request = std::nullopt);

}  // namespace torchbpf

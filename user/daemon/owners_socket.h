// The unix socket on which a user gets a snapshot of their own processes. A client sends nothing: the kernel says
// who it is, and the daemon answers and hangs up.
#pragma once

#include <sys/types.h>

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

// It never blocks, whatever the clients do.
class OwnersSocket {
 public:
  struct Client {
    UniqueFd connection;
    uid_t uid = 0;
    Nanos deadline = 0;
    std::optional<std::string> answer;  // What is left to send, once the daemon has filled it in.
  };

  OwnersSocket() = default;
  static absl::StatusOr<OwnersSocket> Listen(const std::string& path);

  // Takes in new clients and sends what it can. Returns at `until`, on a signal, or when a client has come.
  void Serve(Nanos until);

  std::list<Client>& clients() { return clients_; }

 private:
  void Accept();

  UniqueFd listener_;
  std::list<Client> clients_;
};

// The client's side. Fails with kNotFound if no daemon is there.
absl::StatusOr<std::string> AskDaemon(const std::string& path);

}  // namespace torchbpf

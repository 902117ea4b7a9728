#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "daemon/owners_socket.h"
#include "rules/user_code.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

inline constexpr const char* kDefaultStateDir = "/var/lib/torchbpf";

struct DaemonOptions {
  std::string listen = "127.0.0.1:9877";
  std::string state_dir = kDefaultStateDir;
  std::string socket = kDefaultSocket;
  std::vector<int> pids;  // Empty for every PyTorch job.
  std::string on_finding;
  bool json = true;  // What that command is given.
  UserCode user_code;
  Nanos threshold = 120 * kSecond;
  uint64_t max_disk = uint64_t{256} << 20;
};

}  // namespace torchbpf

// A job is named after its store: "tcp:HOST:PORT", "loopback:PORT in NAMESPACE", "file:PATH" or "communicator:ID".
// " under pid N" follows where that does not tell it from another job of the host.
#pragma once

#include <optional>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

inline constexpr absl::string_view kTcpStore = "tcp:";
inline constexpr absl::string_view kLoopbackStore = "loopback:";
inline constexpr absl::string_view kUnderLauncher = " under pid ";

inline absl::string_view WithoutLauncher(absl::string_view name) { return name.substr(0, name.rfind(kUnderLauncher)); }

inline bool IsLoopbackStore(absl::string_view name) { return absl::StartsWith(name, kLoopbackStore); }

// Whether the name means the same on every host.
inline bool IsSharedStore(absl::string_view name) {
  return !name.empty() && !IsLoopbackStore(name) && WithoutLauncher(name) == name;
}

inline std::optional<int> PortOfStore(absl::string_view name) {
  if (!IsLoopbackStore(name) && !absl::StartsWith(name, kTcpStore)) return std::nullopt;
  name = name.substr(0, name.find(' '));
  int port = 0;
  return absl::SimpleAtoi(name.substr(name.rfind(':') + 1), &port) ? std::optional(port) : std::nullopt;
}

}  // namespace torchbpf

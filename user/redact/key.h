// The secret from which stand-ins are made. Without it, a guess at a name cannot be checked against its stand-in.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

class RedactionKey {
 public:
  RedactionKey(uint64_t low, uint64_t high) : low_(low), high_(high) {}
  static absl::StatusOr<RedactionKey> Random();
  // Fails if it is so short that it could be guessed.
  static absl::StatusOr<RedactionKey> FromText(absl::string_view text);

  // SipHash-2-4.
  uint64_t Hash(absl::string_view text) const;
  // Up to 12 letters and digits that stand for `text`.
  std::string Digest(absl::string_view text, size_t size = 8) const;

 private:
  uint64_t low_;
  uint64_t high_;
};

}  // namespace torchbpf

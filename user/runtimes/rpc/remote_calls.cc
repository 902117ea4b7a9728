#include "runtimes/rpc/remote_calls.h"

#include "absl/strings/str_cat.h"

namespace torchbpf {

// FNV-1a.
uint64_t DigestOf(absl::string_view bytes) {
  uint64_t digest = 0xcbf29ce484222325;
  for (const char byte : bytes) digest = (digest ^ static_cast<uint8_t>(byte)) * 0x100000001b3;
  return digest;
}

Key RemoteKey(absl::string_view sort, absl::string_view cluster, absl::string_view id) {
  const uint64_t digest = DigestOf(absl::StrCat(cluster, "\n", id));
  return {absl::StrCat(sort, ":", digest >> 32, ".", digest & UINT32_MAX), true};
}

void MarkUnseen(const JobView& job, const ThreadView& waiter, absl::string_view what, SeenWait& wait) {
  wait.resource.parties = {{.kind = Party::Kind::kOutside}};
  wait.request = false;
  const int pid = waiter.process->pid();
  if (!what.empty()) job.AddGap({GapCode::kRemoteCallUnseen, absl::StrCat("pid ", pid, " waits for ", what), pid});
}

}  // namespace torchbpf

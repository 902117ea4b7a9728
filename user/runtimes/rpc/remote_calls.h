// What the runtimes whose calls may run on another host have in common.
#pragma once

#include "runtimes/runtime.h"

namespace torchbpf {

// Equal for equal bytes on every host, which a Fingerprint is not.
uint64_t DigestOf(absl::string_view bytes);

// The key of `id` among the things of one `sort` in a cluster. analysis/providers.h lists the sorts that name a server.
// It has only a digest of the two names, in a form that is not masked as a secret.
Key RemoteKey(absl::string_view sort, absl::string_view cluster, absl::string_view id);

// For a call that may run where we do not look. The analysis takes this back if another snapshot has its thread.
// `what` completes "waits for ...", and is empty if the wait is not worth a gap.
void MarkUnseen(const JobView& job, const ThreadView& waiter, absl::string_view what, SeenWait& wait);

}  // namespace torchbpf

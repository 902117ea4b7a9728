// A copy of a snapshot that can be posted in public, and that gives the same verdict. docs/safety.md says what is left.
#pragma once

#include <string>
#include <vector>

#include "redact/key.h"
#include "rules/user_code.h"
#include "torchbpf/snapshot.h"

namespace torchbpf {

// It takes a merged one too. What `user_code` says of paths and ignored waits goes into the copy, which is therefore
// judged without it. Snapshots can be merged afterwards if they had one key.
Snapshot Redact(const Snapshot& snapshot, const UserCode& user_code, const RedactionKey& key);

// What a host is called in those.
std::string RedactedHost(absl::string_view host, const RedactionKey& key);

// Equal for snapshots that had one key. Empty for one that is not redacted.
absl::string_view RedactionMarkOf(const Snapshot& snapshot);

// The fields that hold text, and for which no one has said how to redact them. Redact drops them.
std::vector<std::string> FieldsWithoutTreatment();

}  // namespace torchbpf

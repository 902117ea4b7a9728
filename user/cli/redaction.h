// What the commands do for --redact.
#pragma once

#include "cli/commands.h"

namespace torchbpf {

// What the file of a host that gave no snapshot holds.
inline constexpr const char* kRedactedReason = "the reason is redacted\n";

// That of TORCHBPF_REDACT_KEY, or else a new one that is kept nowhere. Fails if locals are wanted too.
absl::StatusOr<RedactionKey> ChooseRedactionKey(const UserCode& user_code);

// Warns if that changes the verdict. Returns the options by which to report on the snapshot as it now is.
ReportOptions RedactIfAsked(Snapshot& snapshot, const ReportOptions& asked);
ReportOptions AfterRedaction(ReportOptions asked);

}  // namespace torchbpf

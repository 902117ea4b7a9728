#include "cli/redaction.h"

#include <cstdlib>
#include <mutex>
#include <set>

#include "absl/strings/str_cat.h"
#include "cli/console.h"
#include "redact/redact.h"

namespace torchbpf {
namespace {

// Each finding's kind, with each of its culprits and waiters.
std::multiset<std::tuple<FindingKind, bool, int, int, std::optional<int>>> WhoIsNamed(const Report& report) {
  decltype(WhoIsNamed(report)) named;
  for (const Finding& finding : report.findings) {
    for (const Entry& entry : finding.culprits) named.emplace(finding.kind, true, entry.pid, entry.tid, entry.rank);
    for (const Entry& entry : finding.waiters) named.emplace(finding.kind, false, entry.pid, entry.tid, entry.rank);
  }
  return named;
}

}  // namespace

absl::StatusOr<RedactionKey> ChooseRedactionKey(const UserCode& user_code) {
  if (user_code.locals) {
    return absl::InvalidArgumentError("--locals shows your variables, and --redact leaves them out. Give one of them.");
  }
  const char* text = std::getenv("TORCHBPF_REDACT_KEY");
  absl::StatusOr<RedactionKey> key = text != nullptr ? RedactionKey::FromText(text) : RedactionKey::Random();
  if (key.ok()) return key;
  return absl::InvalidArgumentError(
      absl::StrCat(key.status().message(), ". Set TORCHBPF_REDACT_KEY to the output of: openssl rand -hex 16"));
}

ReportOptions RedactIfAsked(Snapshot& snapshot, const ReportOptions& asked) {
  if (!asked.redaction) return asked;
  const Snapshot original = std::exchange(snapshot, Redact(snapshot, asked.user_code, *asked.redaction));
  if (WhoIsNamed(engine::Judge(original, asked.user_code)) != WhoIsNamed(engine::Judge(snapshot))) {
    static std::once_flag said;
    std::call_once(said, [] {
      Say("the verdict rests on something that --redact leaves out, so the redacted one names other threads. Say so "
          "where you post it.");
    });
  }
  return AfterRedaction(asked);
}

ReportOptions AfterRedaction(ReportOptions asked) {
  if (std::exchange(asked.redaction, std::nullopt)) asked.user_code = {};
  return asked;
}

}  // namespace torchbpf

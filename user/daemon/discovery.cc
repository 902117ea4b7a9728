#include "daemon/discovery.h"

#include "host/procfs.h"

namespace torchbpf {
namespace {

// A JIT compiler changes its code all the time, so past this many checks they thin out.
constexpr int kPromptChecks = 16;
constexpr int kScansBetweenLateChecks = 30;

}  // namespace

std::vector<int> Discovery::Update(const std::vector<scan_record>& records) {
  std::vector<int> found;
  absl::flat_hash_map<uint32_t, Seen> seen;
  seen.reserve(seen_.size());
  for (const scan_record& record : records) {
    if ((record.flags & SCAN_WATCHED) != 0 || record.pid == 0 || seen.contains(record.pid)) continue;
    Seen& process = seen[record.pid] =
        seen_.contains(record.pid) ? seen_[record.pid] : Seen{.next_check = started_ ? 2 : 1};
    if (++process.scans < process.next_check || process.code == record.code) continue;
    process.code = record.code;
    if (++process.checks > kPromptChecks) process.next_check = process.scans + kScansBetweenLateChecks;
    if (UsesTorchOrNccl(static_cast<int>(record.pid))) found.push_back(static_cast<int>(record.pid));
  }
  seen_ = std::move(seen);
  started_ = true;
  return found;
}

}  // namespace torchbpf

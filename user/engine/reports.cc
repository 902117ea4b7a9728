// From a snapshot to a report, and from that to JSON. None of it touches the machine.
#include "report/json.h"
#include "slow/comparison.h"
#include "slow/verdict.h"
#include "torchbpf/engine.h"

namespace torchbpf::engine {

Report Judge(Snapshot snapshot, const UserCode& user_code) { return torchbpf::Judge(std::move(snapshot), user_code); }

Comparison Compare(const Pace& before, const Pace& now) { return torchbpf::Compare(before, now); }

std::string ToJson(const Report& report, bool all_threads, std::span<const int> finding_ids) {
  return RenderJson(report, all_threads, finding_ids);
}

absl::string_view ReportSchema() {
  return
#include "report.schema.json.inc"
      ;
}

}  // namespace torchbpf::engine

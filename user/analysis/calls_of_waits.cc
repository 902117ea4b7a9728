#include "analysis/calls_of_waits.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/strip.h"
#include "base/rank_text.h"
#include "rules/calls.h"

namespace torchbpf {
namespace {

void NameCall(const Thread& thread, Member& member, Operation& awaited) {
  const auto pending = std::ranges::find(member.pending, awaited.sequence, &Operation::sequence);
  const bool listed = awaited.sequence > 0 && pending != member.pending.end();
  // A call may also wait for those that were issued before it, as a barrier does.
  if (thread.stack && (IsTransfer(awaited) || (listed && awaited.sequence == member.issued && pending->site.empty()))) {
    const ProgramCall call = ProgramCallIn(*thread.stack);
    if (!call.function.empty()) NoteCall(call, listed ? *pending : awaited);
  }
  if (listed) std::tie(awaited.called, awaited.site) = std::tie(pending->called, pending->site);
}

}  // namespace

void NameCallsOfWaits(Inspection& inspection) {
  absl::flat_hash_map<std::pair<int, int>, Member*> members;
  for (int index = 0; index < std::ssize(inspection.groups); ++index) {
    if (inspection.groups[index].on_device || !inspection.groups[index].exact) continue;
    for (Member& member : inspection.groups[index].members) members[{index, member.rank}] = &member;
  }
  for (const Thread& thread : inspection.threads) {
    if (!thread.wait) continue;
    Resource& resource = inspection.resources[thread.wait->resource];
    if (!resource.in_group || resource.in_group->joining) continue;
    const auto member = members.find({resource.in_group->group, resource.in_group->rank});
    if (member == members.end()) continue;
    Operation& operation = resource.in_group->operation;
    const std::string name = CallName(operation);
    NameCall(thread, *member->second, operation);
    if (absl::string_view rest = resource.what; absl::ConsumePrefix(&rest, name)) {
      resource.what = absl::StrCat(CallName(operation), rest);
    }
  }
}

}  // namespace torchbpf

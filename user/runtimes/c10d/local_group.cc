#include "runtimes/c10d/local_group.h"

#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {

Operation WithGlobalRanks(Operation operation, const LocalGroup& group) {
  for (std::optional<int>* rank : {&operation.root, &operation.peer}) {
    const bool known = *rank && **rank >= 0 && **rank < std::ssize(group.ranks);
    *rank = known ? std::optional(group.ranks[**rank]) : std::nullopt;
  }
  return operation;
}

std::optional<SeenWait> WaitInGroup(const ThreadView& thread, const LocalGroup& group, Operation operation) {
  if (group.index < 0) return std::nullopt;
  operation = WithGlobalRanks(std::move(operation), group);
  const std::string what = group.joining ? absl::StrCat("the other ranks to call ", operation.kind.name())
                           : group.exact
                               ? absl::StrCat(OperationName(operation), " on group ", group.name,
                                              group.secondary ? " of another store" : "", OperationDetails(operation))
                               : operation.kind.name();
  return SeenWait{
      .resource = {.key = absl::StrCat("group:", thread.process->pid(), ":", group.secondary ? group.world.name() : "",
                                       group.name, ":", OperationName(operation)),
                   .kind = group.joining ? WaitKind::kStore : operation.kind.row().wait,
                   .what = what,
                   .in_group = GroupWait{group.index, group.member.rank, operation, group.joining}}};
}

}  // namespace torchbpf

#include "runtimes/c10d/local_group.h"

#include <algorithm>

#include "base/rank_text.h"
#include "base/text.h"

namespace torchbpf {
namespace {

// Some collectives are not in the user's code at all, and the mistake behind them is nearly always the same.
std::string AdviceFor(const ThreadView& thread) {
  const auto in_python = [&](Names functions) {
    return std::ranges::any_of(*thread.stack, [&](const Frame& frame) {
      return frame.python && !frame.user && IsOneOf(frame.function, functions);
    });
  };
  if (in_python({"_sync_buffers", "_sync_module_buffers"})) {
    return "DDP's forward broadcasts the model's buffers. To evaluate on one rank, call model.module(...).";
  }
  if (in_python({"_unshard", "unshard", "_all_gather_flat_param", "wait_for_unshard"})) {
    return "FSDP gathers parameters in every forward, backward and state_dict(), so all ranks must make those calls.";
  }
  if (in_python({"new_group"})) {
    return "Every rank has to call new_group, in the same order, even those outside the new group.";
  }
  return "";
}

}  // namespace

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
                   .advice = AdviceFor(thread),
                   .in_group = GroupWait{group.index, group.member.rank, operation, group.joining}}};
}

}  // namespace torchbpf

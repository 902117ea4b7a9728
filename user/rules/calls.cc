#include "rules/calls.h"

#include <array>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/frame_roles.h"

namespace torchbpf {

CollectiveKind CollectiveNamed(absl::string_view name) {
  if (absl::StartsWith(name, "send")) return CollectiveKind::kSend;
  if (absl::StartsWith(name, "recv")) return CollectiveKind::kRecv;
  // The first that matches counts.
  static constexpr auto kParts = std::to_array<std::pair<const char*, CollectiveKind>>({
      {"barrier", CollectiveKind::kBarrier},
      {"reduce_scatter", CollectiveKind::kReduceScatter},
      {"all_gather", CollectiveKind::kAllGather},
      {"allgather", CollectiveKind::kAllGather},
      {"all_reduce", CollectiveKind::kAllReduce},
      {"allreduce", CollectiveKind::kAllReduce},
      {"all_to_all", CollectiveKind::kAllToAll},
      {"alltoall", CollectiveKind::kAllToAll},
      {"broadcast", CollectiveKind::kBroadcast},
      {"reduce", CollectiveKind::kReduce},
      {"gather", CollectiveKind::kGather},
      {"scatter", CollectiveKind::kScatter},
  });
  for (const auto& [part, kind] : kParts) {
    if (absl::StrContains(name, part)) return kind;
  }
  return CollectiveKind::kAny;
}

ProgramCall ProgramCallIn(const std::vector<Frame>& stack) {
  ProgramCall call;
  for (const Frame& frame : stack) {
    if (!frame.python) continue;
    if (frame.user) {
      if (frame.line > 0) call.site = absl::StrCat(Basename(frame.file), ":", frame.line);
      break;
    }
    // The module also has helpers and decorators.
    if (HasRole{FrameRole::kCallsCollective}(frame) && !absl::StartsWith(frame.function, "_") &&
        CollectiveNamed(frame.function) != CollectiveKind::kAny) {
      call.function = frame.function;
    }
  }
  return call;
}

void NoteCall(const ProgramCall& call, Operation& operation) {
  if (!call.site.empty()) operation.site = call.site;
  if (call.function.empty()) return;
  // One that takes objects sends their sizes first, so its tensors are none of the program's.
  const bool plain =
      FamilyOf(operation.kind) == CollectiveNamed(call.function) && !absl::StrContains(call.function, "object");
  operation.called = plain ? "" : call.function;
}

}  // namespace torchbpf

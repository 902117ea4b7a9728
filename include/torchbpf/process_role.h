// What a framework has started a process for.
#pragma once

#include <array>

#include "torchbpf/open_enum.h"

namespace torchbpf {

enum class ProcessRole {
  kDataLoaderWorker,
};

struct ProcessRoleRow {
  ProcessRole value{};
  const char* name = "";
  const char* label = "";
  bool may_be_rank = true;  // If not, a rank's settings and communicators in it are only inherited.
};

inline constexpr auto kProcessRoles = std::to_array<ProcessRoleRow>({
    {ProcessRole::kDataLoaderWorker, "dataloader_worker", "DataLoader worker", false},
});
static_assert(IsInEnumOrder(kProcessRoles));
constexpr const auto& TableOf(ProcessRole /*unused*/) { return kProcessRoles; }

}  // namespace torchbpf

#pragma once

#include <string>

#include "target/job_view.h"

namespace torchbpf {

// What a framework has started a process for.
struct Role {
  OpenEnum<ProcessRole> kind;
  std::string label;

  bool may_be_rank() const { return kind.row().may_be_rank; }
};
using ProcessRoles = PerProcess<Role>;

}  // namespace torchbpf

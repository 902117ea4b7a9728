// What a rank issues on a group, as a snapshot holds it.
#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>

#include "torchbpf/collective_kind.h"
#include "torchbpf/shared_string.h"

namespace torchbpf {

// A collective, a send or a receive, or the making of a group. Ranks are global ones.
struct Operation {
  OpenEnum<CollectiveKind> kind;
  int64_t sequence = 0;          // Its place among the group's collectives, from 1. 0 for anything else.
  std::optional<int64_t> count;  // Only where all ranks have to give the same.
  SharedString dtype;
  std::optional<int> root;
  std::optional<int> peer;
  SharedString called;  // The call that the program made, if another kind of operation carries it out.
  SharedString site;    // Where it made that, if that is on record: "train.py:34".

  auto operator<=>(const Operation&) const = default;
};

// How many collectives of one kind a rank has launched.
struct Tally {
  OpenEnum<CollectiveKind> kind;
  int64_t count = 0;

  auto operator<=>(const Tally&) const = default;
};

}  // namespace torchbpf

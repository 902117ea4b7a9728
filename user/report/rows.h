// Folding like threads into one row, as every format for people does.
#pragma once

#include <string>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

// Threads that are in the same place and wait for the same thing.
struct Row {
  std::vector<const Entry*> entries;
  bool culprit = false;

  const Entry& first() const { return *entries[0]; }
  std::string Label() const;  // Printable.
};

void AppendFolded(const std::vector<Entry>& entries, bool culprits, std::vector<Row>& rows);

// The frame to show for an entry that has a location.
const Frame& Telling(const Entry& entry);

// Such as "train.py:88". Printable.
std::string Where(const Frame& frame);

}  // namespace torchbpf

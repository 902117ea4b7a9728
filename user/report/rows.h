// Folding like threads into one row, as every format for people does.
#pragma once

#include <string>
#include <vector>

#include "torchbpf/finding.h"

namespace torchbpf {

inline constexpr const char* kSourceChanged = "(not quoted: the file has changed since the job started)";

// Threads that are in the same place and wait for the same thing.
struct Row {
  std::vector<const Entry*> entries;
  bool culprit = false;
  bool varied = false;  // They wait for different things of one kind.

  const Entry& first() const { return *entries[0]; }
  std::string Label() const;  // Printable.
};

void AppendFolded(const std::vector<Entry>& entries, bool culprits, std::vector<Row>& rows);

// The same by their place and their kind of wait alone.
std::vector<Row> RowsByPlace(const std::vector<Entry>& entries);

// The same for a finding's waiters, furthest first. Where that makes many rows, as a job of many groups does, all but
// the nearest are folded by their place alone.
std::vector<Row> WaiterRows(const std::vector<Entry>& waiters);

// "node2, pid 4120 (7 in its container)". Printable.
std::string Whereabouts(const Entry& entry);

// For a report that has no finding. It has no full stop.
std::string Headline(const Report& report);

// With its host, where there are several. Printable.
std::string GapText(const Report& report, const Gap& gap);

// The frame to show for an entry that has a location.
const Frame& Telling(const Entry& entry);

// Such as "train.py:88", or "joblib/parallel.py:1822" in a package. Printable.
std::string Where(const Frame& frame);

// Its function's name, which for a template can fill a screen. Printable.
std::string ShortName(const Frame& frame);

// Such as "Trainer.save_checkpoint  lightning/pytorch/trainer/trainer.py:1397". Printable.
std::string InLibrary(const Frame& frame);

}  // namespace torchbpf

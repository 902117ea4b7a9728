// Tells whether a thread has come to an instruction, such as the one that a call returns to. That is the only exact
// sign of progress for a thread that spins: a healthy job can be in the same synchronisation at every look.
// It is a hardware breakpoint that counts once and turns itself off. Nothing is written to the process, and no signal
// is sent.
#pragma once

#include <cstdint>
#include <optional>

#include "base/files.h"

namespace torchbpf {

class Tripwire {
 public:
  // Nothing if the machine has no debug registers, or the thread has none to spare.
  static std::optional<Tripwire> Set(int tid, uint64_t instruction);

  bool Tripped() const;

 private:
  explicit Tripwire(UniqueFd event) : event_(std::move(event)) {}

  UniqueFd event_;
};

}  // namespace torchbpf

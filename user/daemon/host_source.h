#pragma once

#include <cstdint>

#include "monitor/inspection_source.h"

namespace torchbpf {

// What the daemon needs of a source, beyond what its monitor does.
class HostSource : public InspectionSource {
 public:
  // Inspections have the connections to other hosts only where some rank is unseen, unless this is on.
  virtual void ListAllConnections(bool on) = 0;
  // How many forks and exits have come too fast to be recorded.
  virtual uint64_t LostEvents() const = 0;
  // Since the last call, as of the last scan or inspection.
  virtual std::vector<exit_record> TakeProcessExits() = 0;
  // The bytes of its BPF maps, and of its copies of remote libraries that are kept in memory.
  virtual uint64_t MemoryOutsideHeap() const = 0;
};

}  // namespace torchbpf

// PyTorch's Flight Recorder: a ring of the latest collectives of all groups, with their order, sizes and completion.
// It is read from memory, so it needs no dump and no debug variable, where it is on by default.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "runtimes/c10d/recorded.h"
#include "target/job_view.h"

namespace torchbpf {

class FlightRecorder {
 public:
  // The backend's entries, oldest first. Unless `whole`, only the newest few.
  std::vector<Recorded> Read(const ProcessView& process, absl::string_view backend, bool whole);

 private:
  struct Slot {
    Recorded entry;
    Address retired = 0;
    bool settled = false;  // It has been read again since it first appeared.
  };
  struct Ring {
    std::map<Address, Slot> slots;
    size_t entry_size = 0;
    size_t name_offset = 0;
  };

  void FindRings(const ProcessView& process);
  static void Update(Memory& memory, Address recorder, bool whole, Ring& ring);
  static std::optional<Slot> ReadSlot(Memory& memory, Address entry, const Ring& ring);

  std::map<Address, Ring> rings_;
  int searches_ = 0;
};

}  // namespace torchbpf

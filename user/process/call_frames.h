// Steps from a frame to its caller by a file's .eh_frame. libdw decodes the rules. We apply them ourselves, so that
// they are cached once for all processes and the callee-saved registers of every frame stay known.
#pragma once

#include <elfutils/libdw.h>

#include <array>
#include <memory>
#include <optional>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "process/memory.h"
#include "torchbpf/records.h"

namespace torchbpf {

inline constexpr std::array kCalleeSaved = {CALLEE_SAVED_REGISTERS};

class CallFrames {
 public:
  struct Caller {
    user_registers registers{};  // 0 where a value is lost; a lost REG_IP marks the outermost frame.
    bool interrupted = false;    // By a signal, so REG_IP is no return address.
  };

  explicit CallFrames(Elf* elf) : cfi_(dwarf_getcfi_elf(elf), dwarf_cfi_end) {}

  // Nothing if no rule covers `address`, or if it cannot be applied.
  std::optional<Caller> Step(uint64_t address, const user_registers& registers, Memory& memory);

 private:
  using Expression = std::vector<Dwarf_Op>;
  struct Rules {
    Expression frame_address;
    std::vector<std::pair<int, Expression>> saved;
    bool signal_frame = false;
  };

  std::optional<Rules> Decode(uint64_t address);

  std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)> cfi_;
  absl::node_hash_map<uint64_t, std::optional<Rules>> rules_;
};

}  // namespace torchbpf

// Decodes machine code with Capstone.
#pragma once

#include <capstone/capstone.h>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/string_view.h"

namespace torchbpf {

// Stops at the first bytes that are no instruction.
template <typename Visit>
void ForEachInstruction(cs_arch processor, cs_mode mode, absl::string_view code, Visit visit) {
  csh decoder = 0;
  if (cs_open(processor, mode, &decoder) != CS_ERR_OK) return;
  cs_option(decoder, CS_OPT_DETAIL, CS_OPT_ON);
  cs_insn* instruction = cs_malloc(decoder);
  const absl::Cleanup tidy = [&] {
    cs_free(instruction, 1);
    cs_close(&decoder);
  };
  const auto* next = reinterpret_cast<const uint8_t*>(code.data());
  for (uint64_t left = code.size(), address = 0; cs_disasm_iter(decoder, &next, &left, &address, instruction);) {
    visit(*instruction);
  }
}

}  // namespace torchbpf

#include "target/accessors.h"

#include <elf.h>

#include <algorithm>

namespace torchbpf {

Accesses AccessesOf(ObjectFile& file, absl::string_view function, size_t bytes) {
  constexpr size_t kMaxFunctionSize = 8192;
  const std::optional<Symbol> symbol = file.Find(function);
  if (!symbol) return {};
  const std::string code = file.CodeAt(symbol->address, std::min<size_t>(symbol->size, kMaxFunctionSize));
  return ELF_MACHINE == EM_AARCH64 ? Aarch64Accesses(code, bytes) : X86Accesses(code, bytes);
}

}  // namespace torchbpf

#include "host/mapped_file.h"

#include <dwarf.h>

#include <algorithm>
#include <cstdlib>

#include "host/process_memory.h"
#include "host/target_files.h"
#include "target/demangle.h"
#include "target/link_register.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxVdsoSize = 1 << 20;
constexpr size_t kMaxExpressionSize = 64;

std::unique_ptr<ElfFile> OpenElf(int tid, const Mapping& mapping) {
  if (mapping.path == "[vdso]") {
    std::string image(std::min<size_t>(mapping.end - mapping.start, kMaxVdsoSize), '\0');
    if (!ProcessMemory(tid).ReadBytes(mapping.start, image.data(), image.size())) return nullptr;
    return ElfFile::FromImage(std::move(image));
  }
  return mapping.inode != 0 ? OpenMappedElf(tid, mapping) : nullptr;
}

// Empty if it is too long.
DwarfExpression ExpressionOf(const Dwarf_Op* operations, size_t count) {
  DwarfExpression expression;
  for (size_t i = 0; i < count && count <= kMaxExpressionSize; ++i) {
    expression.push_back({operations[i].atom, operations[i].number, operations[i].number2});
  }
  return expression;
}

}  // namespace

std::unique_ptr<MappedFile> MappedFile::Open(int tid, const Mapping& mapping) {
  std::unique_ptr<ElfFile> file = OpenElf(tid, mapping);
  return file ? std::make_unique<MappedFile>(std::move(file), mapping.path) : nullptr;
}

std::optional<FrameRules> MappedFile::FrameRulesAt(uint64_t address) {
  if (!call_frames_) call_frames_.emplace(dwarf_getcfi_elf(file_->elf()), dwarf_cfi_end);
  Dwarf_Frame* decoded = nullptr;
  if (!*call_frames_ || dwarf_cfi_addrframe(call_frames_->get(), address, &decoded) != 0) return std::nullopt;
  const std::unique_ptr<Dwarf_Frame, void (*)(void*)> frame(decoded, std::free);
  FrameRules rules;
  Dwarf_Op* operations = nullptr;
  size_t count = 0;
  if (dwarf_frame_info(frame.get(), nullptr, nullptr, &rules.signal_frame) != REG_RETURN_ADDRESS ||
      dwarf_frame_cfa(frame.get(), &operations, &count) != 0) {
    return std::nullopt;
  }
  rules.frame_address = ExpressionOf(operations, count);
  for (int number = 0; number < REGISTER_COUNT; ++number) {
    std::array<Dwarf_Op, 3> scratch{};
    if (dwarf_frame_register(frame.get(), number, scratch.data(), &operations, &count) != 0) continue;
    if (DwarfExpression rule = ExpressionOf(operations, count); !rule.empty()) {
      rules.saved.emplace_back(number, std::move(rule));
    } else if (kHasLinkRegister && number == REG_RETURN_ADDRESS && operations == nullptr) {  // It is still in place.
      rules.saved.emplace_back(number, DwarfExpression{{DW_OP_regx, REG_RETURN_ADDRESS}});
    }
  }
  return rules;
}

DebugInfo& MappedFile::debug_info(int tid) {
  if (!debug_info_) {
    debug_info_ =
        std::make_unique<DebugInfo>(*file_, path_, [tid](const auto& path) { return OpenElfAsProcess(tid, path); });
  }
  return *debug_info_;
}

std::vector<SourcePlace> MappedFile::PlacesAt(uint64_t address, int tid) {
  std::vector<SourcePlace> places = debug_info(tid).PlacesAt(address);
  // A separate debug file also has the symbols that were stripped from the file itself.
  if (ElfFile* separate = debug_info_->separate_file(); separate != nullptr) {
    if (places.empty()) places.emplace_back();
    std::string& outermost = places.back().function;
    if (outermost.empty()) outermost = Demangle(separate->FunctionAt(address).value_or(Symbol{}).name);
  }
  return places;
}

}  // namespace torchbpf

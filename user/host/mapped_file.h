// An ELF file that a process of this host maps, with its unwind rules and its debug information.
#pragma once

#include <memory>
#include <string>

#include "host/debug_info.h"
#include "host/elf_file.h"
#include "target/object_file.h"
#include "target/proc_text.h"

namespace torchbpf {

class MappedFile : public ObjectFile {
 public:
  static std::unique_ptr<MappedFile> Open(int tid, const Mapping& mapping);
  MappedFile(std::unique_ptr<ElfFile> file, std::string path) : file_(std::move(file)), path_(std::move(path)) {}

  const ElfFile& elf() const { return *file_; }

  std::optional<Symbol> FunctionAt(uint64_t address) override { return file_->FunctionAt(address); }
  std::optional<Symbol> VariableAt(uint64_t address) override { return file_->VariableAt(address); }
  std::optional<Symbol> Exported(absl::string_view name) override { return file_->Exported(name); }
  std::optional<Symbol> Find(absl::string_view name) override { return file_->Find(name); }
  std::optional<Symbol> FindVariable(absl::string_view name) override { return file_->FindVariable(name); }
  std::optional<uint64_t> AddressOfCodeMapping(uint64_t offset) override {
    return file_->Damaged() ? std::nullopt : file_->AddressOfCodeMapping(offset);
  }
  std::string CodeAt(uint64_t address, size_t size) override { return file_->CodeAt(address, size); }
  std::optional<FrameRules> FrameRulesAt(uint64_t address) override;
  std::vector<SourcePlace> PlacesAt(uint64_t address, int tid) override;
  std::map<std::string, uint64_t> MembersOf(absl::string_view type, uint64_t address, int tid) override {
    return debug_info(tid).MembersOf(type, address);
  }

 private:
  DebugInfo& debug_info(int tid);

  std::unique_ptr<ElfFile> file_;
  std::string path_;
  std::optional<std::unique_ptr<Dwarf_CFI, int (*)(Dwarf_CFI*)>> call_frames_;
  std::unique_ptr<DebugInfo> debug_info_;
};

}  // namespace torchbpf

// One ELF file, opened once and shared by all processes that map it. Addresses are the file's own.
#pragma once

#include <libelf.h>

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "base/files.h"
#include "process/call_frames.h"

namespace torchbpf {

struct Symbol {
  absl::string_view name;  // Mangled. Valid as long as the file.
  uint64_t address = 0;
  uint64_t size = 0;
};

class ElfFile {
 public:
  // Null unless the file is 64-bit ELF for this processor. If `fd` is a copy without code, `original` names the whole.
  static std::unique_ptr<ElfFile> Open(UniqueFd fd, UniqueFd original = {});
  static std::unique_ptr<ElfFile> FromImage(std::string image);

  // The function that contains `address`. The first call builds the index: libdw's own look-up scans every symbol.
  std::optional<Symbol> FunctionAt(uint64_t address);

  // Scans the tables.
  std::optional<Symbol> VariableAt(uint64_t address) const;

  // A defined symbol by its exact name. The first look-up of each name scans the tables.
  std::optional<Symbol> Exported(absl::string_view name);
  std::optional<Symbol> Find(absl::string_view name);

  // Where the first byte of a mapping of `file_offset` lies in the file's address space.
  std::optional<uint64_t> AddressOfCodeMapping(uint64_t file_offset) const;
  std::optional<uint64_t> FileOffsetOf(uint64_t address) const;

  // Up to `size` bytes.
  std::string CodeAt(uint64_t address, size_t size) const;

  CallFrames& call_frames();
  Elf* elf() const { return elf_.get(); }
  // Names the file to the kernel.
  const std::shared_ptr<const UniqueFd>& fd() const { return original_ ? original_ : fd_; }

 private:
  struct Table {
    const Elf64_Sym* symbols = nullptr;
    size_t count = 0;
    absl::string_view names;
  };
  struct Function {
    uint64_t address;
    uint32_t symbol;
    uint32_t table;
  };
  using SymbolCache = absl::flat_hash_map<std::string, std::optional<Symbol>>;

  ElfFile() = default;
  bool ReadHeaders();
  void IndexFunctions();
  static Symbol SymbolAt(const Table& table, size_t index);
  static std::optional<Symbol> Search(const Table& table, absl::string_view name, SymbolCache& cache);

  std::shared_ptr<const UniqueFd> fd_;
  std::shared_ptr<const UniqueFd> original_;
  std::string image_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_{nullptr, elf_end};
  std::vector<Elf64_Phdr> segments_;
  Table dynamic_;
  Table full_;
  SymbolCache dynamic_cache_;
  SymbolCache full_cache_;
  std::optional<std::vector<Function>> functions_;
  std::unique_ptr<CallFrames> call_frames_;
};

// Without parameters, return type or the suffixes of compiler-made clones.
std::string Demangle(absl::string_view symbol);

}  // namespace torchbpf

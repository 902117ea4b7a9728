// One ELF file, opened once and shared by all processes that map it. Addresses are the file's own.
#pragma once

#include <libelf.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/string_view.h"
#include "base/files.h"
#include "host/function_index.h"
#include "target/object_file.h"

namespace torchbpf {

class ElfFile {
 public:
  using CodeReader = std::function<std::string(uint64_t offset, size_t size)>;

  // Null unless the file is 64-bit ELF for this processor.
  static std::unique_ptr<ElfFile> Open(UniqueFd fd);
  // The same for a copy without code. `original` names the whole file, and may be invalid.
  static std::unique_ptr<ElfFile> OpenCopy(UniqueFd copy, UniqueFd original, CodeReader read_code);
  // What the copies that are open take in memory.
  static uint64_t MemoryOfCopies();
  static std::unique_ptr<ElfFile> FromImage(std::string image);
  ~ElfFile();

  // Whether a part that was asked for could not be read, as when the file has been cut short. It then reads as zeros.
  bool Damaged() const;

  // The function that contains `address`. The first call builds the index: libdw's own look-up scans every symbol.
  std::optional<Symbol> FunctionAt(uint64_t address);

  // Scans the tables.
  std::optional<Symbol> VariableAt(uint64_t address) const;

  // A defined symbol by its exact name. The first look-up of each name scans the tables.
  std::optional<Symbol> Exported(absl::string_view name);
  std::optional<Symbol> Find(absl::string_view name);
  std::optional<Symbol> FindVariable(absl::string_view name);

  // Where the first byte of a mapping of `file_offset` lies in the file's address space.
  std::optional<uint64_t> AddressOfCodeMapping(uint64_t file_offset) const;
  std::optional<uint64_t> FileOffsetOf(uint64_t address) const;

  // Up to `size` bytes.
  std::string CodeAt(uint64_t address, size_t size) const;

  Elf* elf() const { return elf_.get(); }
  // Names the file to the kernel.
  const std::shared_ptr<const UniqueFd>& fd() const { return original_ ? original_ : fd_; }

 private:
  struct Table {
    const Elf64_Sym* symbols = nullptr;
    size_t count = 0;
    absl::string_view names;
    std::optional<std::vector<uint32_t>> variables;  // Their places in `symbols`.
  };
  // What equal copies share, as those of one release of PyTorch in many environments are.
  struct Contents {
    UniqueFd fd;
    std::optional<FunctionIndex> functions;
  };
  static std::vector<std::weak_ptr<Contents>>& Copies();
  static std::shared_ptr<Contents> Share(UniqueFd fd);
  using SymbolCache = absl::flat_hash_map<std::string, std::optional<Symbol>>;

  ElfFile() = default;
  absl::string_view Bytes() const;
  bool ReadHeaders();
  FunctionIndex IndexFunctions() const;
  static Symbol SymbolAt(const Table& table, size_t index);
  static bool HasName(const Table& table, size_t index, absl::string_view name);
  static std::optional<Symbol> Search(const Table& table, absl::string_view name, SymbolCache& cache);

  std::shared_ptr<Contents> contents_ = std::make_shared<Contents>();
  std::shared_ptr<const UniqueFd> fd_;
  std::shared_ptr<const UniqueFd> original_;
  CodeReader read_code_;
  std::string image_;
  std::unique_ptr<Elf, int (*)(Elf*)> elf_{nullptr, elf_end};
  std::vector<Elf64_Phdr> segments_;
  Table dynamic_;
  Table full_;
  SymbolCache dynamic_cache_;
  SymbolCache full_cache_;
  SymbolCache variable_cache_;
};

}  // namespace torchbpf

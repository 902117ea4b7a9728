// Which file each address of a process belongs to.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "base/paths.h"
#include "base/type_map.h"
#include "target/target.h"

namespace torchbpf {

// An ELF file with all that we have worked out about it. Processes that map the same file share one.
class Binary {
 public:
  Binary(std::unique_ptr<ObjectFile> file, std::string path);

  ObjectFile& file() const { return *file_; }
  const std::shared_ptr<ObjectFile>& shared_file() const { return file_; }
  const std::string& path() const { return path_; }
  absl::string_view name() const { return Basename(path_); }

  bool is_libc() const { return is_libc_; }

  // From the file's own symbols, so that it reads the same whether or not debug packages are installed.
  const std::string& FunctionAt(uint64_t address);

  const std::string& VariableAt(uint64_t address);

  // Nothing if no unwind rule covers `address`, or if it cannot be applied.
  std::optional<CallerFrame> Step(uint64_t address, const user_registers& registers, Memory& memory);

  // Never empty.
  const std::vector<SourcePlace>& PlacesAt(uint64_t address, int tid);

  // What a module has worked out about this file.
  template <typename T>
  T& State() {
    return states_.Get<T>();
  }

 private:
  std::shared_ptr<ObjectFile> file_;
  std::string path_;

  bool is_libc_;
  TypeMap states_;
  absl::node_hash_map<const char*, std::string> demangled_;
  absl::node_hash_map<uint64_t, std::string> variables_;
  absl::node_hash_map<uint64_t, std::vector<SourcePlace>> places_;
  absl::node_hash_map<uint64_t, std::optional<FrameRules>> rules_;
};

class BinaryCache {
 public:
  // Null if the mapping is no ELF file for this processor, or cannot be opened.
  std::shared_ptr<Binary> Get(Target& target, int tid, const Mapping& mapping);

 private:
  std::map<std::tuple<uint64_t, uint64_t, std::string>, std::weak_ptr<Binary>> binaries_;
};

// A binary as one process has loaded it.
struct Module {
  std::shared_ptr<Binary> binary;
  Address bias = 0;

  // In the process's address space.
  std::optional<Address> Exported(absl::string_view name) const;
  std::optional<Address> Find(absl::string_view name) const;
  std::optional<Address> FindVariable(absl::string_view name) const;
};

class AddressSpace {
 public:
  AddressSpace(Target& target, BinaryCache& binaries) : target_(target), binaries_(binaries) {}

  // `tid` is any live thread of the process. Modules that are still mapped stay open.
  void Update(int tid, std::vector<Mapping> mappings);

  const std::vector<Mapping>& mappings() const { return mappings_; }
  const Mapping* MappingAt(Address address) const;
  Backing BackingAt(Address address) const;

  // As MappingAt, but for an address in zero-initialised data it gives the mapping of the file that precedes it.
  const Mapping* FileMappingAt(Address address) const;

  // The global variable that `address` lies in, such as "cache+0x28". Empty if there is none.
  std::string VariableAt(Address address);

  // Files are opened on first use. The pointers last until the next Update.
  const Module* ModuleAt(Address code);
  const Module* ModuleNamed(absl::string_view prefix);
  const Module* Executable();

 private:
  int tid_ = 0;
  std::vector<Mapping> mappings_;
  Target& target_;
  BinaryCache& binaries_;
  absl::node_hash_map<Address, Module> modules_;
  absl::flat_hash_map<std::pair<uint64_t, uint64_t>, bool> remote_files_;  // By device and inode: whether it has code.
};

}  // namespace torchbpf

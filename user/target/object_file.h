// What the readers ask of an executable or a library. Addresses are the file's own.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "target/call_frames.h"

namespace torchbpf {

struct Symbol {
  absl::string_view name;  // Mangled. Valid as long as the file.
  uint64_t address = 0;
  uint64_t size = 0;
};

inline constexpr const char* kSizeOfStruct = "sizeof";

struct SourcePlace {
  std::string function;  // Empty if only the line is known.
  std::string file;
  int line = 0;
};

// Answers never change, and most are slow, so Binary remembers them. `tid` is a thread that maps the file, in whose
// root a separate debug file is sought.
class ObjectFile {
 public:
  virtual ~ObjectFile() = default;

  // The symbol that contains `address`.
  virtual std::optional<Symbol> FunctionAt(uint64_t address) = 0;
  virtual std::optional<Symbol> VariableAt(uint64_t address) = 0;

  // A defined symbol by its exact name: a dynamic one, or any.
  virtual std::optional<Symbol> Exported(absl::string_view name) = 0;
  virtual std::optional<Symbol> Find(absl::string_view name) = 0;
  // The same, for a name that is known to be a variable's. That spares reading the names of all the functions.
  virtual std::optional<Symbol> FindVariable(absl::string_view name) { return Find(name); }

  // Where the first byte of a mapping of `file_offset` lies in the file's address space.
  virtual std::optional<uint64_t> AddressOfCodeMapping(uint64_t file_offset) = 0;

  // Up to `size` bytes.
  virtual std::string CodeAt(uint64_t address, size_t size) = 0;

  // From .eh_frame. Nothing if no rule covers `address`.
  virtual std::optional<FrameRules> FrameRulesAt(uint64_t address) = 0;

  // Innermost first: each inlined call, then the function that holds them. Empty without debug info.
  virtual std::vector<SourcePlace> PlacesAt(uint64_t address, int tid) = 0;

  // The offsets of a top-level struct's members, as the source file of the code at `address` sees it. Those of its
  // anonymous parts count as its own, and kSizeOfStruct gives its size.
  virtual std::map<std::string, uint64_t> MembersOf(absl::string_view type, uint64_t address, int tid) = 0;
};

}  // namespace torchbpf

// Files, lines and inlined calls, from DWARF.
#pragma once

#include <elfutils/libdw.h>

#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "host/elf_file.h"

namespace torchbpf {

class DebugInfo {
 public:
  using Opener = std::function<std::unique_ptr<ElfFile>(const std::string& path)>;

  // Looks in `file`, then for a separate debug file by build id and by debug link. It never asks the network.
  DebugInfo(ElfFile& file, absl::string_view path, const Opener& open);

  // Innermost first: each inlined call, then the function that holds them. Empty without debug info.
  std::vector<SourcePlace> PlacesAt(uint64_t address);

  // As ObjectFile::MembersOf.
  std::map<std::string, uint64_t> MembersOf(absl::string_view type, uint64_t address);

  // Has the symbols that were stripped from the file itself. May be null.
  ElfFile* separate_file() const { return separate_.get(); }

 private:
  struct Range {
    uint64_t start;
    uint64_t end;
    Dwarf_Die unit;
  };

  void IndexUnits();
  Dwarf_Die* UnitAt(uint64_t address);

  std::unique_ptr<ElfFile> separate_;
  std::unique_ptr<Dwarf, int (*)(Dwarf*)> dwarf_{nullptr, dwarf_end};
  std::vector<Range> units_;
};

}  // namespace torchbpf

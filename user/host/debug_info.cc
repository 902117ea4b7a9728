#include "host/debug_info.h"

#include <dwarf.h>
#include <elfutils/libdwelf.h>

#include <algorithm>
#include <filesystem>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "rules/user_code.h"
#include "target/demangle.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxRanges = 2'000'000;
constexpr int kMaxNesting = 64;
constexpr size_t kMaxMembers = 4096;
constexpr int kMaxEntriesVisited = 2'000'000;

std::string BuildId(Elf* elf) {
  const void* bytes = nullptr;
  const ssize_t size = dwelf_elf_gnu_build_id(elf, &bytes);
  return size > 1 ? absl::BytesToHexString({static_cast<const char*>(bytes), static_cast<size_t>(size)}) : "";
}

std::unique_ptr<ElfFile> OpenSeparate(ElfFile& file, absl::string_view path, const DebugInfo::Opener& open) {
  const std::string id = BuildId(file.elf());
  std::vector<std::string> candidates;
  if (!id.empty()) {
    candidates.push_back(absl::StrCat("/usr/lib/debug/.build-id/", id.substr(0, 2), "/", id.substr(2), ".debug"));
  }
  GElf_Word checksum = 0;
  if (const char* link = dwelf_elf_gnu_debuglink(file.elf(), &checksum)) {
    candidates.push_back(absl::StrCat(Dirname(path), "/", link));
    candidates.push_back(absl::StrCat(Dirname(path), "/.debug/", link));
    candidates.push_back(absl::StrCat("/usr/lib/debug", Dirname(path), "/", link));
  }
  for (const std::string& candidate : candidates) {
    std::unique_ptr<ElfFile> separate = open(candidate);
    if (separate && BuildId(separate->elf()) == id) return separate;
  }
  return nullptr;
}

// Appends the functions and inlined calls around `address`, outermost first. The code of a lambda or of a local class
// is described inside the enclosing function, whose own range does not cover it, so `anywhere` searches those too.
bool FindScopes(Dwarf_Die* parent, uint64_t address, bool anywhere, int depth, int& budget,
                std::vector<Dwarf_Die>& scopes) {
  Dwarf_Die entry;
  if (depth > kMaxNesting || dwarf_child(parent, &entry) != 0) return false;
  do {
    const int tag = dwarf_tag(&entry);
    const bool is_call = tag == DW_TAG_subprogram || tag == DW_TAG_inlined_subroutine;
    if ((is_call || tag == DW_TAG_lexical_block) && dwarf_haspc(&entry, address) == 1) {
      if (is_call) scopes.push_back(entry);
      FindScopes(&entry, address, false, depth + 1, budget, scopes);
      return true;
    }
    if ((anywhere || tag == DW_TAG_namespace) && FindScopes(&entry, address, anywhere, depth + 1, budget, scopes)) {
      return true;
    }
  } while (--budget > 0 && dwarf_siblingof(&entry, &entry) == 0);
  return false;
}

std::string Text(Dwarf_Die* entry, unsigned name) {
  Dwarf_Attribute attribute;
  const char* text = dwarf_formstring(dwarf_attr_integrate(entry, name, &attribute));
  return text != nullptr ? text : "";
}

Dwarf_Word Number(Dwarf_Die* entry, unsigned name) {
  Dwarf_Attribute attribute;
  Dwarf_Word number = 0;
  dwarf_formudata(dwarf_attr(entry, name, &attribute), &number);
  return number;
}

void AddMembers(Dwarf_Die* type, uint64_t start, int depth, int& budget, std::map<std::string, uint64_t>& members) {
  Dwarf_Die member;
  if (depth > kMaxNesting || dwarf_child(type, &member) != 0) return;
  do {
    if (dwarf_tag(&member) != DW_TAG_member) continue;
    const uint64_t offset = start + Number(&member, DW_AT_data_member_location);
    Dwarf_Attribute attribute;
    Dwarf_Die part;
    if (const std::string name = Text(&member, DW_AT_name); !name.empty()) {
      members[name] = offset;
    } else if (dwarf_formref_die(dwarf_attr(&member, DW_AT_type, &attribute), &part) != nullptr) {
      AddMembers(&part, offset, depth + 1, budget, members);
    }
  } while (members.size() < kMaxMembers && --budget > 0 && dwarf_siblingof(&member, &member) == 0);
}

std::string FunctionName(Dwarf_Die* scope) {
  const std::string linkage_name = Text(scope, DW_AT_linkage_name);
  return absl::StartsWith(linkage_name, "_Z") ? Demangle(linkage_name) : Text(scope, DW_AT_name);
}

std::string FullPath(Dwarf_Die* unit, const char* file) {
  if (file == nullptr) return "";
  return (std::filesystem::path(Text(unit, DW_AT_comp_dir)) / file).lexically_normal();
}

}  // namespace

DebugInfo::DebugInfo(ElfFile& file, absl::string_view path, const Opener& open) {
  dwarf_.reset(dwarf_begin_elf(file.elf(), DWARF_C_READ, nullptr));
  IndexUnits();
  if (!units_.empty()) return;
  separate_ = OpenSeparate(file, path, open);
  // The C library's lines are never the user's, and unpacking them takes a sixth of a verdict's time. Its symbols stay.
  dwarf_.reset(separate_ && !IsLibcPath(path) ? dwarf_begin_elf(separate_->elf(), DWARF_C_READ, nullptr) : nullptr);
  IndexUnits();
}

// dwarf_addrdie relies on .debug_aranges, which clang does not write.
void DebugInfo::IndexUnits() {
  Dwarf_CU* unit = nullptr;
  Dwarf_Die root;
  while (dwarf_ && dwarf_get_units(dwarf_.get(), unit, &unit, nullptr, nullptr, &root, nullptr) == 0) {
    Dwarf_Addr base = 0;
    Dwarf_Addr start = 0;
    Dwarf_Addr end = 0;
    for (ptrdiff_t at = 0; units_.size() < kMaxRanges && (at = dwarf_ranges(&root, at, &base, &start, &end)) > 0;) {
      if (start != 0) units_.push_back({start, end, root});
    }
  }
  std::ranges::stable_sort(units_, {}, &Range::start);
}

Dwarf_Die* DebugInfo::UnitAt(uint64_t address) {
  const auto after = std::ranges::upper_bound(units_, address, {}, &Range::start);
  return after != units_.begin() && address < std::prev(after)->end ? &std::prev(after)->unit : nullptr;
}

std::map<std::string, uint64_t> DebugInfo::MembersOf(absl::string_view type, uint64_t address) {
  std::map<std::string, uint64_t> members;
  Dwarf_Die entry;
  Dwarf_Die* unit = UnitAt(address);
  int budget = kMaxEntriesVisited;
  if (unit == nullptr || dwarf_child(unit, &entry) != 0) return members;
  do {
    if (dwarf_tag(&entry) != DW_TAG_structure_type || Text(&entry, DW_AT_name) != type) continue;
    AddMembers(&entry, 0, 0, budget, members);
    if (!members.empty()) members[kSizeOfStruct] = Number(&entry, DW_AT_byte_size);
  } while (members.empty() && --budget > 0 && dwarf_siblingof(&entry, &entry) == 0);
  return members;
}

std::vector<SourcePlace> DebugInfo::PlacesAt(uint64_t address) {
  Dwarf_Die* unit = UnitAt(address);
  if (unit == nullptr) return {};
  Dwarf_Line* line = dwarf_getsrc_die(unit, address);
  SourcePlace place;
  if (line == nullptr || dwarf_lineno(line, &place.line) != 0) return {};
  place.file = FullPath(unit, dwarf_linesrc(line, nullptr, nullptr));

  std::vector<Dwarf_Die> scopes;
  int budget = kMaxEntriesVisited;
  if (!FindScopes(unit, address, false, 0, budget, scopes)) FindScopes(unit, address, true, 0, budget, scopes);
  Dwarf_Files* files = nullptr;
  if (scopes.empty() || dwarf_getsrcfiles(unit, &files, nullptr) != 0) return {place};

  std::vector<SourcePlace> places;
  for (auto scope = scopes.rbegin(); scope != scopes.rend(); ++scope) {
    place.function = FunctionName(&*scope);
    places.push_back(place);
    place.file = FullPath(unit, dwarf_filesrc(files, Number(&*scope, DW_AT_call_file), nullptr, nullptr));
    place.line = static_cast<int>(Number(&*scope, DW_AT_call_line));
  }
  return places;
}

}  // namespace torchbpf

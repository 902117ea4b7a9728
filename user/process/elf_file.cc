#include "process/elf_file.h"

#include <cxxabi.h>
#include <fcntl.h>
#include <gelf.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "process/patient_reads.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxSymbols = 20'000'000;
constexpr size_t kMaxSegments = 256;
constexpr size_t kMaxNameSize = 4096;
constexpr size_t kMaxMangledSize = 1024;  // The demangler's output can grow exponentially with its input.
constexpr uint64_t kPageMask = MEMORY_PAGE_SIZE - 1;

// Cuts the parameter list, and a template function's return type.
std::string WithoutSignature(absl::string_view name) {
  const size_t close = name.rfind(')');
  int depth = 0;
  for (size_t i = close; close != absl::string_view::npos && i > 0; --i) {
    depth += static_cast<int>(name[i] == ')') - static_cast<int>(name[i] == '(');
    if (depth != 0) continue;
    if (!absl::StrContains(name.substr(close), "::")) name = name.substr(0, i);
    break;
  }
  size_t start = 0;
  depth = 0;
  for (size_t i = 0; i < name.size() && !absl::StartsWith(name.substr(i), "operator"); ++i) {
    depth += static_cast<int>(std::strchr("<({", name[i]) != nullptr);
    depth -= static_cast<int>(std::strchr(">)}", name[i]) != nullptr);
    if (depth == 0 && name[i] == ' ' && i > 0 && name[i - 1] != ')') start = i + 1;
  }
  return std::string(name.substr(start));
}

// Its owner can cut a file short while we have it mapped. What is gone then reads as zeros.
bool SurviveTruncation() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int number, siginfo_t* info, void* /*context*/) {
    char* page = static_cast<char*>(info->si_addr) - (reinterpret_cast<uintptr_t>(info->si_addr) & kPageMask);
    if (info->si_code != BUS_ADRERR ||
        mmap(page, kPageMask + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
      std::signal(number, SIG_DFL);
      std::raise(number);
    }
  };
  return sigaction(SIGBUS, &action, nullptr) == 0;
}

}  // namespace

std::string Demangle(absl::string_view symbol) {
  std::string name(symbol);
  name.resize(std::min(name.size(), name.find_first_of(".@", 1)));
  if (!absl::StartsWith(name, "_Z") || name.size() > kMaxMangledSize) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(abi::__cxa_demangle(name.c_str(), nullptr, nullptr, nullptr),
                                                     std::free);
  if (!plain) return name;
  return WithoutSignature(absl::StrReplaceAll(plain.get(), {{"[abi:cxx11]", ""}})).substr(0, kMaxNameSize);
}

std::unique_ptr<ElfFile> ElfFile::Open(UniqueFd fd, UniqueFd original) {
  static const bool kGuarded = SurviveTruncation();
  if (!fd || !kGuarded) return nullptr;
  elf_version(EV_CURRENT);
  std::unique_ptr<ElfFile> file(new ElfFile);
  file->elf_.reset(elf_begin(fd.get(), ELF_C_READ_MMAP, nullptr));
  file->fd_ = std::make_shared<UniqueFd>(std::move(fd));
  if (original) file->original_ = std::make_shared<UniqueFd>(std::move(original));
  return file->ReadHeaders() ? std::move(file) : nullptr;
}

std::unique_ptr<ElfFile> ElfFile::FromImage(std::string image) {
  elf_version(EV_CURRENT);
  std::unique_ptr<ElfFile> file(new ElfFile);
  file->image_ = std::move(image);
  file->elf_.reset(elf_memory(file->image_.data(), file->image_.size()));
  return file->ReadHeaders() ? std::move(file) : nullptr;
}

bool ElfFile::ReadHeaders() {
  const Elf64_Ehdr* header = elf_ ? elf64_getehdr(elf()) : nullptr;
  if (header == nullptr || header->e_machine != ELF_MACHINE) return false;
  for (size_t i = 0; i < std::min<size_t>(header->e_phnum, kMaxSegments); ++i) {
    GElf_Phdr segment;
    if (gelf_getphdr(elf(), static_cast<int>(i), &segment) != nullptr && segment.p_type == PT_LOAD) {
      segments_.push_back(segment);
    }
  }
  for (Elf_Scn* section = nullptr; (section = elf_nextscn(elf(), section)) != nullptr;) {
    GElf_Shdr copy;  // What libelf points to in the file need not be aligned.
    const GElf_Shdr* info = gelf_getshdr(section, &copy);
    if (info == nullptr || (info->sh_type != SHT_DYNSYM && info->sh_type != SHT_SYMTAB)) continue;
    const Elf_Data* symbols = elf_getdata(section, nullptr);
    const Elf_Data* names = elf_getdata(elf_getscn(elf(), info->sh_link), nullptr);
    if (symbols == nullptr || names == nullptr || symbols->d_buf == nullptr || names->d_buf == nullptr) continue;
    if (symbols->d_type != ELF_T_SYM || reinterpret_cast<uintptr_t>(symbols->d_buf) % alignof(Elf64_Sym) != 0) continue;
    Table& table = info->sh_type == SHT_DYNSYM ? dynamic_ : full_;
    table.symbols = static_cast<const Elf64_Sym*>(symbols->d_buf);
    table.count = std::min(symbols->d_size / sizeof(Elf64_Sym), kMaxSymbols);
    table.names = {static_cast<const char*>(names->d_buf), names->d_size};
  }
  return true;
}

Symbol ElfFile::SymbolAt(const Table& table, size_t index) {
  const Elf64_Sym& symbol = table.symbols[index];
  const absl::string_view rest = table.names.substr(std::min<size_t>(symbol.st_name, table.names.size()), kMaxNameSize);
  return {rest.substr(0, rest.find('\0')), symbol.st_value, symbol.st_size};
}

void ElfFile::IndexFunctions() {
  functions_.emplace();
  // Some stripping tools leave a table of just the symbols that the dynamic one lacks, so both are indexed.
  for (const uint32_t which : {0U, 1U}) {
    const Table& table = which == 0 ? dynamic_ : full_;
    for (uint32_t i = 0; i < table.count; ++i) {
      const Elf64_Sym& symbol = table.symbols[i];
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF && symbol.st_size > 0) {
        functions_->push_back({symbol.st_value, i, which});
      }
    }
  }
  std::ranges::stable_sort(*functions_, {}, &Function::address);
}

std::optional<Symbol> ElfFile::FunctionAt(uint64_t address) {
  if (!functions_) IndexFunctions();
  const auto after = std::ranges::upper_bound(*functions_, address, {}, &Function::address);
  std::optional<Symbol> best;
  constexpr int kMaxAliases = 16;
  for (auto alias = after; alias != functions_->begin() && after - alias < kMaxAliases; --alias) {
    const Function& function = *std::prev(alias);
    if (function.address != std::prev(after)->address) break;
    const Symbol symbol = SymbolAt(function.table == 0 ? dynamic_ : full_, function.symbol);
    // The shortest alias is the public one: pthread_mutex_lock, not __GI___pthread_mutex_lock.
    if (address - symbol.address < symbol.size && (!best || symbol.name.size() < best->name.size())) best = symbol;
  }
  return best;
}

std::optional<Symbol> ElfFile::VariableAt(uint64_t address) const {
  for (const Table* table : {&dynamic_, &full_}) {
    for (size_t i = 0; i < table->count; ++i) {
      const Elf64_Sym& symbol = table->symbols[i];
      if (ELF64_ST_TYPE(symbol.st_info) == STT_OBJECT && address - symbol.st_value < symbol.st_size) {
        return SymbolAt(*table, i);
      }
    }
  }
  return std::nullopt;
}

std::optional<Symbol> ElfFile::Search(const Table& table, absl::string_view name, SymbolCache& cache) {
  const auto [slot, is_new] = cache.try_emplace(name);
  for (size_t i = 0; is_new && i < table.count; ++i) {
    const size_t start = table.symbols[i].st_name;
    if (table.symbols[i].st_shndx == SHN_UNDEF || start + name.size() >= table.names.size()) continue;
    if (table.names[start + name.size()] == '\0' && table.names.substr(start, name.size()) == name) {
      slot->second = SymbolAt(table, i);
      break;
    }
  }
  return slot->second;
}

std::optional<Symbol> ElfFile::Exported(absl::string_view name) { return Search(dynamic_, name, dynamic_cache_); }

std::optional<Symbol> ElfFile::Find(absl::string_view name) {
  if (std::optional<Symbol> symbol = Exported(name)) return symbol;
  return Search(full_, name, full_cache_);
}

std::optional<uint64_t> ElfFile::AddressOfCodeMapping(uint64_t file_offset) const {
  for (const Elf64_Phdr& segment : segments_) {
    if ((segment.p_flags & PF_X) != 0 && file_offset >= (segment.p_offset & ~kPageMask) &&
        file_offset < segment.p_offset + segment.p_filesz) {
      return segment.p_vaddr + file_offset - segment.p_offset;
    }
  }
  return std::nullopt;
}

std::optional<uint64_t> ElfFile::FileOffsetOf(uint64_t address) const {
  for (const Elf64_Phdr& segment : segments_) {
    if (address - segment.p_vaddr < segment.p_filesz) return address - segment.p_vaddr + segment.p_offset;
  }
  return std::nullopt;
}

std::string ElfFile::CodeAt(uint64_t address, size_t size) const {
  size_t whole = 0;
  const char* image = elf_rawfile(elf(), &whole);
  const std::optional<uint64_t> offset = FileOffsetOf(address);
  if (image == nullptr || !offset || *offset > whole) return "";
  if (!original_) return std::string(absl::string_view(image, whole).substr(*offset, size));
  const std::string link = absl::StrCat("/proc/", getpid(), "/fd/", original_->get());
  const UniqueFd part = Courier::Send({.what = "a library's code", .place = link}, [&](Courier& courier) {
    return courier.Copy(UniqueFd(open(link.c_str(), O_RDONLY | O_CLOEXEC)).get(), *offset, size);
  });
  std::string code(size, '\0');
  code.resize(std::max<ssize_t>(pread(part.get(), code.data(), size, static_cast<off_t>(*offset)), 0));
  return code;
}

CallFrames& ElfFile::call_frames() {
  if (!call_frames_) call_frames_ = std::make_unique<CallFrames>(elf());
  return *call_frames_;
}

}  // namespace torchbpf

#include "host/elf_file.h"

#include <fcntl.h>
#include <gelf.h>
#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <mutex>

#include "host/library_copies.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxSymbols = 20'000'000;
constexpr size_t kMaxSegments = 256;
constexpr size_t kMaxNameSize = 4096;
const uint64_t kPageMask = getpagesize() - 1;

// The handler may take the lock and allocate: its signal comes from a read of a file, never from within these.
struct ZeroedPages {
  std::mutex mutex;
  std::vector<const char*> pages;

  static ZeroedPages& Get() {
    static auto* const kAll = new ZeroedPages;
    return *kAll;
  }
};

bool LiesIn(absl::string_view bytes, const char* page) {
  return reinterpret_cast<uintptr_t>(page) - reinterpret_cast<uintptr_t>(bytes.data()) < bytes.size();
}

// Its owner can cut a file short while we have it mapped, and its file system can refuse us a page.
bool SurviveTruncation() {
  struct sigaction action {};
  action.sa_flags = SA_SIGINFO;
  action.sa_sigaction = [](int number, siginfo_t* info, void* /*context*/) {
    char* page = static_cast<char*>(info->si_addr) - (reinterpret_cast<uintptr_t>(info->si_addr) & kPageMask);
    if (info->si_code != BUS_ADRERR ||
        mmap(page, kPageMask + 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0) == MAP_FAILED) {
      std::signal(number, SIG_DFL);
      std::raise(number);
      return;
    }
    const std::lock_guard lock(ZeroedPages::Get().mutex);
    ZeroedPages::Get().pages.push_back(page);
  };
  return sigaction(SIGBUS, &action, nullptr) == 0;
}

}  // namespace

std::vector<std::weak_ptr<ElfFile::Contents>>& ElfFile::Copies() {
  static std::vector<std::weak_ptr<Contents>> copies;
  std::erase_if(copies, [](const auto& copy) { return copy.expired(); });
  return copies;
}

// Only our own copies are open for writing.
std::shared_ptr<ElfFile::Contents> ElfFile::Share(UniqueFd fd) {
  auto contents = std::make_shared<Contents>(Contents{std::move(fd)});
  if ((fcntl(contents->fd.get(), F_GETFL) & O_ACCMODE) != O_RDWR) return contents;
  for (const std::weak_ptr<Contents>& copy : Copies()) {
    if (auto known = copy.lock(); known && SameCopies(known->fd.get(), contents->fd.get())) return known;
  }
  Copies().push_back(contents);
  return contents;
}

uint64_t ElfFile::MemoryOfCopies() {
  uint64_t bytes = 0;
  for (const std::weak_ptr<Contents>& copy : Copies()) {
    if (const auto known = copy.lock()) bytes += MemoryOfCopy(known->fd.get());
  }
  return bytes;
}

std::unique_ptr<ElfFile> ElfFile::Open(UniqueFd fd) {
  static const bool kGuarded = SurviveTruncation();
  if (!fd || !kGuarded) return nullptr;
  elf_version(EV_CURRENT);
  std::unique_ptr<ElfFile> file(new ElfFile);
  file->contents_ = Share(std::move(fd));
  file->fd_ = {file->contents_, &file->contents_->fd};
  file->elf_.reset(elf_begin(file->fd_->get(), ELF_C_READ_MMAP, nullptr));
  if (!file->elf_) {
    // libelf has dropped its mapping, and another file may get those addresses.
    const std::lock_guard lock(ZeroedPages::Get().mutex);
    std::erase_if(ZeroedPages::Get().pages,
                  [](const char* page) { return msync(const_cast<char*>(page), 1, MS_ASYNC) != 0; });
  }
  return file->ReadHeaders() ? std::move(file) : nullptr;
}

std::unique_ptr<ElfFile> ElfFile::OpenCopy(UniqueFd copy, UniqueFd original, CodeReader read_code) {
  std::unique_ptr<ElfFile> file = Open(std::move(copy));
  if (!file) return nullptr;
  if (original) file->original_ = std::make_shared<UniqueFd>(std::move(original));
  file->read_code_ = std::move(read_code);
  return file;
}

ElfFile::~ElfFile() {
  const std::lock_guard lock(ZeroedPages::Get().mutex);
  std::erase_if(ZeroedPages::Get().pages, [&](const char* page) { return LiesIn(Bytes(), page); });
}

absl::string_view ElfFile::Bytes() const {
  size_t size = 0;
  const char* start = elf_rawfile(elf(), &size);
  return start != nullptr ? absl::string_view(start, size) : absl::string_view();
}

bool ElfFile::Damaged() const {
  const std::lock_guard lock(ZeroedPages::Get().mutex);
  return std::ranges::any_of(ZeroedPages::Get().pages, [&](const char* page) { return LiesIn(Bytes(), page); });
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

FunctionIndex ElfFile::IndexFunctions() const {
  std::vector<FunctionIndex::Function> functions;
  functions.reserve(dynamic_.count + full_.count);
  // Some stripping tools leave a table of just the symbols that the dynamic one lacks, so both are indexed.
  for (const uint32_t which : {0U, 1U}) {
    const Table& table = which == 0 ? dynamic_ : full_;
    for (uint32_t i = 0; i < table.count; ++i) {
      const Elf64_Sym& symbol = table.symbols[i];
      if (ELF64_ST_TYPE(symbol.st_info) == STT_FUNC && symbol.st_shndx != SHN_UNDEF && symbol.st_size > 0) {
        functions.push_back({symbol.st_value, i, which});
      }
    }
  }
  return FunctionIndex(functions);
}

std::optional<Symbol> ElfFile::FunctionAt(uint64_t address) {
  if (!contents_->functions) contents_->functions = IndexFunctions();
  const std::span<const FunctionIndex::Function> aliases = contents_->functions->LastUpTo(address);
  std::optional<Symbol> best;
  constexpr int kMaxAliases = 16;
  for (auto alias = aliases.rbegin(); alias != aliases.rend() && alias - aliases.rbegin() < kMaxAliases; ++alias) {
    const Symbol symbol = SymbolAt(alias->table == 0 ? dynamic_ : full_, alias->symbol);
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

bool ElfFile::HasName(const Table& table, size_t index, absl::string_view name) {
  const size_t start = table.symbols[index].st_name;
  return table.symbols[index].st_shndx != SHN_UNDEF && start + name.size() < table.names.size() &&
         table.names[start + name.size()] == '\0' && table.names.substr(start, name.size()) == name;
}

std::optional<Symbol> ElfFile::Search(const Table& table, absl::string_view name, SymbolCache& cache) {
  const auto [slot, is_new] = cache.try_emplace(name);
  for (size_t i = 0; is_new && !slot->second && i < table.count; ++i) {
    if (HasName(table, i, name)) slot->second = SymbolAt(table, i);
  }
  return slot->second;
}

std::optional<Symbol> ElfFile::FindVariable(absl::string_view name) {
  const auto [slot, is_new] = variable_cache_.try_emplace(name);
  for (Table* table : {&dynamic_, &full_}) {
    if (!is_new || slot->second) break;
    if (!table->variables) {
      table->variables.emplace();
      for (uint32_t i = 0; i < table->count; ++i) {
        if (ELF64_ST_TYPE(table->symbols[i].st_info) == STT_OBJECT) table->variables->push_back(i);
      }
    }
    const auto found = std::ranges::find_if(*table->variables, [&](uint32_t i) { return HasName(*table, i, name); });
    if (found != table->variables->end()) slot->second = SymbolAt(*table, *found);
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
  const absl::string_view bytes = Bytes();
  const std::optional<uint64_t> offset = FileOffsetOf(address);
  if (!offset || *offset > bytes.size()) return "";
  return read_code_ ? read_code_(*offset, size) : std::string(bytes.substr(*offset, size));
}

}  // namespace torchbpf

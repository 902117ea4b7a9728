#include "target/address_space.h"

#include <algorithm>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "rules/user_code.h"
#include "target/demangle.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxCachedPlaces = 20'000;
constexpr ptrdiff_t kMaxSegmentsOfFile = 8;

std::optional<Address> Relocate(const std::optional<Symbol>& symbol, Address bias) {
  if (!symbol) return std::nullopt;
  return symbol->address + bias;
}

}  // namespace

Binary::Binary(std::unique_ptr<ObjectFile> file, std::string path)
    : file_(std::move(file)), path_(std::move(path)), is_libc_(IsLibcPath(path_)) {}

const std::string& Binary::FunctionAt(uint64_t address) {
  const absl::string_view symbol = file_->FunctionAt(address).value_or(Symbol{}).name;
  const auto [slot, is_new] = demangled_.try_emplace(symbol.data());
  if (is_new) slot->second = Demangle(symbol);
  return slot->second;
}

const std::string& Binary::VariableAt(uint64_t address) {
  if (variables_.size() > kMaxCachedPlaces) variables_.clear();
  const auto [slot, is_new] = variables_.try_emplace(address);
  if (const std::optional<Symbol> symbol = is_new ? file_->VariableAt(address) : std::nullopt) {
    slot->second = Demangle(symbol->name);
    if (address != symbol->address) absl::StrAppend(&slot->second, "+0x", absl::Hex(address - symbol->address));
  }
  return slot->second;
}

std::optional<CallerFrame> Binary::Step(uint64_t address, const user_registers& registers, Memory& memory) {
  if (rules_.size() > kMaxCachedPlaces) rules_.clear();
  const auto [slot, is_new] = rules_.try_emplace(address);
  if (is_new) slot->second = file_->FrameRulesAt(address);
  return slot->second ? StepToCaller(*slot->second, registers, memory) : std::nullopt;
}

const std::vector<SourcePlace>& Binary::PlacesAt(uint64_t address, int tid) {
  if (places_.size() > kMaxCachedPlaces) places_.clear();
  const auto [slot, is_new] = places_.try_emplace(address);
  std::vector<SourcePlace>& places = slot->second;
  if (!is_new) return places;
  places = file_->PlacesAt(address, tid);
  if (places.empty()) places.emplace_back();
  if (const std::string& symbol = FunctionAt(address); !symbol.empty()) places.back().function = symbol;
  return places;
}

std::shared_ptr<Binary> BinaryCache::Get(Target& target, int tid, const Mapping& mapping) {
  const std::tuple key(mapping.device, mapping.inode, mapping.path);
  if (const auto known = binaries_.find(key); known != binaries_.end()) {
    if (std::shared_ptr<Binary> binary = known->second.lock()) return binary;
  }
  std::unique_ptr<ObjectFile> file = target.OpenObjectFile(tid, mapping);
  if (!file) return nullptr;
  std::erase_if(binaries_, [](const auto& entry) { return entry.second.expired(); });
  auto binary = std::make_shared<Binary>(std::move(file), mapping.path);
  binaries_[key] = binary;
  return binary;
}

std::optional<Address> Module::Exported(absl::string_view name) const {
  return Relocate(binary->file().Exported(name), bias);
}

std::optional<Address> Module::Find(absl::string_view name) const { return Relocate(binary->file().Find(name), bias); }

std::optional<Address> Module::FindVariable(absl::string_view name) const {
  return Relocate(binary->file().FindVariable(name), bias);
}

void AddressSpace::Update(int tid, std::vector<Mapping> mappings) {
  absl::erase_if(modules_, [&](const auto& module) {
    const Mapping& old = *MappingAt(module.first);
    const auto now = std::ranges::lower_bound(mappings, old.start, {}, &Mapping::start);
    return !module.second.binary || now == mappings.end() || now->start != old.start || now->inode != old.inode ||
           now->offset != old.offset;
  });
  tid_ = tid;
  mappings_ = std::move(mappings);
  remote_files_.clear();
  for (const Mapping& mapping : mappings_) {
    if (mapping.inode == 0 || target_.IsLocalDevice(tid, mapping.device)) continue;
    remote_files_[{mapping.device, mapping.inode}] |= mapping.executable;
  }
}

Backing AddressSpace::BackingAt(Address address) const {
  const Mapping* mapping = MappingAt(address);
  if (mapping == nullptr) return Backing::kUnknown;
  const auto remote = remote_files_.find({mapping->device, mapping->inode});
  return remote == remote_files_.end() ? Backing::kLocal : remote->second ? Backing::kRemoteCode : Backing::kUnknown;
}

const Mapping* AddressSpace::MappingAt(Address address) const {
  const auto after = std::ranges::upper_bound(mappings_, address, {}, &Mapping::start);
  return after != mappings_.begin() && address < std::prev(after)->end ? &*std::prev(after) : nullptr;
}

const Mapping* AddressSpace::FileMappingAt(Address address) const {
  const Mapping* mapping = MappingAt(address);
  if (mapping == nullptr || mapping->inode != 0) return mapping;
  if (mapping == mappings_.data() || !mapping->path.empty()) return nullptr;
  const Mapping* before = std::prev(mapping);
  return before->end == mapping->start && before->inode != 0 && before->writable ? before : nullptr;
}

std::string AddressSpace::VariableAt(Address address) {
  const Mapping* data = FileMappingAt(address);
  if (data == nullptr || data->shared) return "";
  for (const Mapping* mapping = data; mapping != mappings_.data() && data - mapping < kMaxSegmentsOfFile;) {
    --mapping;
    const Module* module = mapping->inode == data->inode ? ModuleAt(mapping->start) : nullptr;
    if (module != nullptr) return module->binary->VariableAt(address - module->bias);
  }
  return "";
}

const Module* AddressSpace::ModuleAt(Address code) {
  const Mapping* mapping = MappingAt(code);
  if (mapping == nullptr || !mapping->executable) return nullptr;
  const auto [slot, is_new] = modules_.try_emplace(mapping->start);
  if (is_new) {
    const std::shared_ptr<Binary> binary = binaries_.Get(target_, tid_, *mapping);
    const auto address = binary ? binary->file().AddressOfCodeMapping(mapping->offset) : std::nullopt;
    if (address) slot->second = {binary, mapping->start - *address};
  }
  return slot->second.binary ? &slot->second : nullptr;
}

const Module* AddressSpace::ModuleNamed(absl::string_view prefix) {
  for (const Mapping& mapping : mappings_) {
    if (mapping.executable && absl::StartsWith(Basename(mapping.path), prefix)) return ModuleAt(mapping.start);
  }
  return nullptr;
}

const Module* AddressSpace::Executable() {
  const std::string link = target_.ReadKernelLink(ProcPath(tid_, "exe"));
  for (const Mapping& mapping : mappings_) {
    if (mapping.executable && mapping.path == absl::StripSuffix(link, " (deleted)")) return ModuleAt(mapping.start);
  }
  return nullptr;
}

}  // namespace torchbpf

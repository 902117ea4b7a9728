#include "target/rtti.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "target/demangle.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxTypeNameSize = 512;
constexpr int kMaxBases = 8;

// The Itanium C++ ABI.
constexpr int kTypeInfoInVtable = -8;
constexpr int kName = 8;
constexpr int kSingleBase = 16;
constexpr int kFirstOfManyBases = 24;

Address TypeInfoOf(Memory& memory, Address object) {
  const Address vtable = LooksLikePointer(object) ? memory.Follow(object) : 0;
  return LooksLikePointer(vtable) ? memory.Follow(vtable, kTypeInfoInVtable) : 0;
}

}  // namespace

const std::string& Rtti::NameOf(Address type_info) {
  const auto [slot, is_new] = names_.try_emplace(LooksLikePointer(type_info) ? type_info : 0);
  if (is_new && slot->first != 0) {
    const std::string text = memory_.CString(memory_.Follow(type_info, kName), kMaxTypeNameSize).value_or("");
    const absl::string_view name = absl::StripPrefix(text, "*");  // Marks a type that is local to its file.
    const bool mangled = std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
    if (mangled) slot->second = std::string(name);
  }
  return slot->second;
}

const std::string& Rtti::TypeOf(Address object) { return NameOf(TypeInfoOf(memory_, object)); }

const std::string& Rtti::TypeWithVtable(Address vtable) { return NameOf(memory_.Follow(vtable, kTypeInfoInVtable)); }

bool Rtti::IsA(Address object, absl::string_view mangled_base) {
  Address type_info = TypeInfoOf(memory_, object);
  for (int i = 0; i < kMaxBases && !NameOf(type_info).empty(); ++i) {
    if (NameOf(type_info) == mangled_base) return true;
    const std::string& kind = TypeOf(type_info);
    const bool single = kind == "N10__cxxabiv120__si_class_type_infoE";
    if (!single && kind != "N10__cxxabiv121__vmi_class_type_infoE") break;
    type_info = memory_.Follow(type_info, single ? kSingleBase : kFirstOfManyBases);
  }
  return false;
}

std::string DemangleType(const std::string& mangled) { return Demangle("_Z" + mangled); }

}  // namespace torchbpf

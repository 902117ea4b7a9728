#include "target/demangle.h"

#include <algorithm>
#include <cstdlib>
#include <memory>

// Or libiberty declares a basename that clashes with glibc's.
#define HAVE_DECL_BASENAME 1
#include <libiberty/demangle.h>

#include "absl/strings/match.h"
#include "absl/strings/str_replace.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxNameSize = 4096;
constexpr size_t kMaxMangledSize = 1024;  // The demangler's output can grow exponentially with its input.

// A thunk goes by the name of its function, and a guard by that of its variable.
std::string SubjectOf(const std::string& mangled) {
  if (absl::StartsWith(mangled, "_ZGV")) return "_Z" + mangled.substr(4);
  if (!absl::StartsWith(mangled, "_ZTh") && !absl::StartsWith(mangled, "_ZTv")) return mangled;
  const size_t offsets_end = mangled.rfind('_', mangled.find_first_not_of("0123456789n_", 4));
  return "_Z" + mangled.substr(offsets_end + 1);
}

}  // namespace

std::string Demangle(absl::string_view symbol) {
  std::string name(symbol);
  name.resize(std::min(name.size(), name.find_first_of(".@", 1)));
  if (!absl::StartsWith(name, "_Z") || name.size() > kMaxMangledSize) return name;
  const std::unique_ptr<char, void (*)(void*)> plain(cplus_demangle(SubjectOf(name).c_str(), DMGL_GNU_V3), std::free);
  if (!plain) return name;
  return absl::StrReplaceAll(plain.get(), {{"[abi:cxx11]", ""}}).substr(0, kMaxNameSize);
}

}  // namespace torchbpf

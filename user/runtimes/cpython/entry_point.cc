#include "runtimes/cpython/entry_point.h"

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"
#include "rules/rules.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxNames = 16;
constexpr size_t kMaxTitleSize = 48;

// A console script, as pip writes it, does nothing but import a function and call it.
std::string PackageOfScript(Interpreter& python, const PyFrame& script) {
  Objects& objects = python.objects();
  if (Basename(Dirname(script.file)) != "bin") return "";
  const std::vector<Address> names = objects.Elements(python.memory().Follow(script.code, python.layout().code_names));
  for (size_t i = 0; i < names.size() && names.size() <= kMaxNames; ++i) {
    const absl::string_view package = python.process().classifier->PackageOf(
        objects.String(python.ModuleGlobal(objects.String(names[i]), "__file__")));
    if (!package.empty()) return std::string(package);
  }
  return "";
}

// A launcher's file, such as run.py, would pass for the user's script. So it goes by its module's name.
std::string TitleOf(absl::string_view path, absl::string_view launcher) {
  const absl::string_view file = Basename(path);
  if (file == "__main__.py") return std::string(Basename(Dirname(path)));
  if (launcher.empty() || launcher == path) return std::string(file == "<string>" ? "" : file);
  return absl::StrReplaceAll(absl::StripSuffix(path.substr(Dirname(launcher).size() + 1), ".py"), {{"/", "."}});
}

}  // namespace

const EntryPoint& EntryPointOf(Interpreter& python) {
  auto& entry = python.process().State<EntryPoint>();
  const PyThread* main = python.MainThread();
  if (main == nullptr || !main->fresh) return entry;
  Objects& objects = python.objects();
  const auto script = std::find_if(main->stack.rbegin(), main->stack.rend(), [](const PyFrame& frame) {
    return frame.function == "<module>" && !IsStandardLibrary(frame.file);
  });
  // With -m, the parent packages are imported first, and the main module is not on the stack yet.
  const bool is_main =
      script != main->stack.rend() &&
      objects.String(objects.DictValue(python.memory().Follow(script->address, python.layout().frame_globals),
                                       "__name__")) == "__main__";
  if (is_main && entry.package.empty()) {
    const std::string package(python.process().classifier->PackageOf(script->file));
    entry.package = package.empty() ? PackageOfScript(python, *script) : package;
    const bool launcher = python.process().classifier->rules().Lists(NameList::kLaunchers, Basename(entry.package));
    if (launcher) entry.package.clear();
    entry.title = TitleOf(script->file, launcher ? package : "");
  }
  if (const PyFrame* start = main->Find(StartsProcess)) {
    entry.title = objects.String(objects.Attribute(python.frames().Local(*start, "self"), "_name"));
  }
  entry.title.resize(std::min(entry.title.size(), kMaxTitleSize));
  return entry;
}

}  // namespace torchbpf::python

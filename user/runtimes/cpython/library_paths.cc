#include "runtimes/cpython/library_paths.h"

#include <algorithm>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "rules/rules.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxLibraryPaths = 256;
constexpr size_t kMaxFolderEntries = 4096;

struct KnownLibraries {
  std::vector<std::string> paths;
  absl::flat_hash_set<std::string> listed;  // The entries of sys.path whose contents have been seen.

  void Add(std::string path) {
    if (paths.size() < kMaxLibraryPaths && std::ranges::count(paths, path) == 0) paths.push_back(std::move(path));
  }
};

// `pip install --target` leaves a .dist-info folder beside each package, and the importer keeps a list of each folder
// that it has searched. The first entry of the path is the script's own folder, whatever else is in it.
void AddInstallationFolders(Interpreter& python, KnownLibraries& known) {
  Objects& objects = python.objects();
  const std::vector<Address> entries = objects.Elements(python.ModuleGlobal("sys", "path"), kMaxLibraryPaths);
  const auto is_record = [&](Address name) { return absl::EndsWith(objects.String(name), ".dist-info"); };
  for (const Address entry : entries) {
    const std::string& folder = objects.String(entry);
    if (!absl::StartsWith(folder, "/") || folder == objects.String(entries[0]) || known.listed.contains(folder) ||
        known.listed.size() > kMaxLibraryPaths || !IsUserSource(folder + "/", {})) {
      continue;
    }
    const Address finder = objects.DictValue(python.ModuleGlobal("sys", "path_importer_cache"), folder);
    const std::vector<Address> names = objects.Elements(objects.Attribute(finder, "_path_cache"), kMaxFolderEntries);
    if (!names.empty()) known.listed.insert(folder);
    if (std::ranges::any_of(names, is_record)) known.Add(absl::StrCat(absl::StripSuffix(folder, "/"), "/"));
  }
}

// A build from source has no such record. A folder of the user's may have a library's name, but not its modules too.
void AddSourceTree(Interpreter& python, const PyFrame& frame, KnownLibraries& known) {
  for (const std::string& module : python.process().classifier->rules().NamesIn(NameList::kIdentifyingModules)) {
    const absl::string_view name = absl::string_view(module).substr(0, module.find('.'));
    if (!absl::StrContains(frame.file, name)) continue;
    const std::string package = absl::StrCat("/", name, "/");
    const size_t at = frame.file.rfind(package);
    if (at == std::string::npos) continue;
    const std::string folder = frame.file.substr(0, at + package.size() - 1);
    if (absl::StartsWith(python.objects().String(python.ModuleGlobal(module, "__file__")), folder + "/")) {
      known.Add(folder);
    }
  }
}

}  // namespace

const std::vector<std::string>& FindLibraryPaths(Interpreter& python) {
  auto& known = python.process().State<KnownLibraries>();
  bool has_run = false;
  for (const auto& [tid, thread] : python.threads()) {
    for (size_t i = 0; thread.fresh && i < std::min(thread.stack.size(), kMaxLibraryPaths); ++i) {
      has_run = true;
      if (python.process().IsUserSource(thread.stack[i].file)) AddSourceTree(python, thread.stack[i], known);
    }
  }
  if (has_run) AddInstallationFolders(python, known);
  return known.paths;
}

}  // namespace torchbpf::python

#include "runtimes/cpython/submodules.h"

#include <deque>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxModules = 4096;
constexpr size_t kFramesOfACall = 48;
constexpr size_t kLongestModuleName = 200;
constexpr size_t kArgumentsOfAHook = 2;

// Nothing if it is not part of that model.
std::optional<std::string> NameWithin(Objects& objects, Address model, Address wanted,
                                      absl::flat_hash_set<Address>& seen) {
  std::deque<std::pair<Address, std::string>> queue = {{model, ""}};
  for (; !queue.empty(); queue.pop_front()) {
    const auto& [module, path] = queue.front();
    if (module == wanted) return path;
    for (const auto& [name, child] : objects.DictItems(objects.Attribute(module, "_modules"))) {
      if (seen.size() >= kMaxModules || path.size() > kLongestModuleName || !seen.insert(child).second) continue;
      queue.emplace_back(child, absl::StrCat(path, path.empty() ? "" : ".", objects.String(name)));
    }
  }
  return std::nullopt;
}

}  // namespace

// A module's methods and hooks have it as their first or second argument.
std::string SubmoduleOf(ObjectReader& object_reader, Frames& frames, std::span<const PyFrame> stack,
                        std::span<const Address> known) {
  Objects& objects = object_reader.objects();
  std::vector<Address> modules;  // Innermost first.
  for (const PyFrame& frame : stack.first(std::min(stack.size(), kFramesOfACall))) {
    for (size_t slot = 0; slot < std::min(frames.VariableNames(frame).size(), kArgumentsOfAHook); ++slot) {
      const Address argument = frames.Variable(frame, slot);
      const ObjectKind kind = object_reader.KindOf(argument);
      if (kind == ObjectKind::kTorchModule) modules.push_back(argument);
      // The hooks of a sharded model's backward pass have only its state.
      const std::string& name = objects.String(
          modules.empty() && kind == ObjectKind::kInstance ? objects.Attribute(argument, "_module_fqn") : 0);
      if (!name.empty()) return name.substr(0, kLongestModuleName);
    }
  }
  if (modules.empty()) return "";
  const Address innermost = modules[0];
  std::vector<Address> models(modules.rbegin(), modules.rend());
  models.insert(models.end(), known.begin(), known.end());
  absl::flat_hash_set<Address> seen;
  for (const Address model : models) {
    if (model == innermost || object_reader.KindOf(model) != ObjectKind::kTorchModule) continue;
    const std::optional<std::string> name = NameWithin(objects, model, innermost, seen);
    // A wrapper such as DDP's keeps the whole model under that name.
    if (name) return std::string(*name == "module" ? "" : absl::StripPrefix(*name, "module."));
  }
  return "";
}

}  // namespace torchbpf::python

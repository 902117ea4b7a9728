#include "runtimes/cpython/user_functions.h"

#include "absl/container/flat_hash_set.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxFunctions = 128;
constexpr size_t kMaxObjectsSearched = 4096;
constexpr size_t kMaxDefinitions = 512;

class FunctionFinder {
 public:
  FunctionFinder(Objects& objects, const std::function<bool(const std::string&)>& is_users)
      : objects_(objects), memory_(objects.memory()), layout_(objects.layout()), is_users_(is_users) {}

  void Add(Address object) {
    if (object != 0 && queue_.size() < kMaxObjectsSearched && seen_.insert(object).second) queue_.push_back(object);
  }

  bool IsUsers(Address code) {
    const std::string& file = objects_.String(memory_.Follow(code, layout_.code_file));
    return file == kPickledFile || is_users_(file);
  }

  std::vector<Address> Find() {
    std::vector<Address> codes;
    for (size_t at = 0; at < queue_.size() && codes.size() < kMaxFunctions; ++at) {
      const Address object = queue_[at];
      if (objects_.TypeName(object) == "code" && IsUsers(object)) codes.push_back(object);
      Visit(object);
    }
    return codes;
  }

 private:
  Address CodeOf(Address function) { return memory_.Follow(function, layout_.function_code); }

  void AddDefinitions(const Items& items) {
    for (size_t at = 0; at < std::min(items.size(), kMaxDefinitions); ++at) {
      const Address value = items[at].second;
      if (objects_.IsClass(value) || IsOneOf(objects_.TypeName(value), {"function", "module"})) Add(value);
    }
  }

  void Visit(Address object) {
    const std::string& type = objects_.TypeName(object);
    if (type == "code" && IsUsers(object)) {
      for (const Address constant :
           objects_.Elements(memory_.Follow(object, layout_.code_constants), kMaxDefinitions)) {
        if (objects_.TypeName(constant) == "code") Add(constant);
      }
    } else if (type == "function") {
      Add(IsUsers(CodeOf(object)) ? CodeOf(object) : objects_.Attribute(object, "__wrapped__"));
      if (IsUsers(CodeOf(object))) Add(memory_.Follow(object, layout_.function_globals));
    } else if (type == "dict") {
      AddDefinitions(objects_.DictItems(object));
    } else if (type == "module") {
      const Items globals = objects_.Attributes(object);
      const std::string& file = objects_.String(objects_.ValueOf(globals, "__file__"));
      if (absl::EndsWith(file, ".py") && is_users_(file)) AddDefinitions(globals);
    } else if (objects_.IsClass(object)) {
      // Most classes are a library's, which their first method shows.
      const Items members = objects_.OwnAttributesOfClass(object);
      const auto first = std::ranges::find_if(
          members, [&](const auto& member) { return objects_.TypeName(member.second) == "function"; });
      if (first != members.end() && IsUsers(CodeOf(first->second))) AddDefinitions(members);
    }
  }

  Objects& objects_;
  Memory& memory_;
  const Layout& layout_;
  const std::function<bool(const std::string&)>& is_users_;
  std::vector<Address> queue_;
  absl::flat_hash_set<Address> seen_;
};

}  // namespace

std::vector<Address> UserFunctionsAround(Objects& objects, std::span<const PyFrame> stack,
                                         std::span<const Address> instances,
                                         const std::function<bool(const std::string& file)>& is_users) {
  FunctionFinder finder(objects, is_users);
  for (const PyFrame& frame : stack) {
    if (!finder.IsUsers(frame.code)) continue;
    finder.Add(frame.code);
    finder.Add(objects.memory().Follow(frame.address, objects.layout().frame_globals));
  }
  for (const Address instance : instances) finder.Add(objects.TypeOf(instance));
  return finder.Find();
}

}  // namespace torchbpf::python

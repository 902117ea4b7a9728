#include "runtimes/asyncio/callbacks.h"

#include <algorithm>

#include "runtimes/cpython/reach.h"

namespace torchbpf::asyncio {
namespace {

using python::Interpreter;
using python::Objects;

constexpr size_t kMaxOfALoop = 20'000;
constexpr int kDepthOfALoop = 12;
constexpr size_t kMaxOfACallback = 256;
constexpr int kDepthOfACallback = 6;

// Objects, each with the descriptor through whose callbacks it was found.
using Found = absl::flat_hash_map<Address, int>;

struct LoopContents {
  std::map<Address, Found> by_loop;
};

struct Completers {
  std::optional<absl::flat_hash_map<Address, std::vector<int>>> by_object;
};

// What lies behind one is completed by its connection, even if a task's callback refers to it in order to close it.
bool IsStream(Objects& objects, Address object) {
  return objects.IsInstance(object, "BaseProtocol") || objects.IsInstance(object, "StreamReader");
}

enum class Streams { kEnter, kSkip };

// Breadth first, so that each object goes with the nearest descriptor. It does not go on through a task or a loop, as
// those lead to everything.
Found Explore(Objects& objects, const std::vector<Address>& roots, int depth, size_t limit, Streams streams) {
  Found found;
  std::vector<std::pair<Address, int>> level;
  level.reserve(roots.size());
  for (const Address root : roots) level.emplace_back(root, kNoDescriptor);
  for (; depth >= 0 && !level.empty(); --depth) {
    for (auto [object, fd] : std::exchange(level, {})) {
      if (found.size() >= limit) return found;
      if (!found.try_emplace(object, fd).second || IsTask(objects, object) || IsEventLoop(objects, object)) continue;
      if (streams == Streams::kSkip && IsStream(objects, object)) continue;
      // The loop's weak table of transports would lead to each before its descriptor does.
      if (objects.TypeName(object) == "WeakValueDictionary") continue;
      const std::vector<Address> key =
          objects.TypeName(object) == "SelectorKey" ? objects.Elements(object) : std::vector<Address>();
      if (key.size() > 1) fd = static_cast<int>(objects.Signed(key[1]).value_or(kNoDescriptor));
      // A stream's protocol has only a weak reference to its reader.
      if (fd != kNoDescriptor && IsOneOf(objects.TypeName(object), {"weakref", "weakref.ReferenceType"})) {
        level.emplace_back(objects.FirstField(object), fd);
      }
      for (const Address referent : python::Referents(objects, object, python::kMaxItems)) {
        level.emplace_back(referent, fd);
      }
    }
  }
  return found;
}

// A future written in C keeps its first callback in a field, and the others in a list.
std::vector<Address> CallbacksOf(Objects& objects, Address future) {
  std::vector<Address> callbacks = {objects.Attribute(future, "_done_callbacks"),
                                    objects.Attribute(future, "_callbacks")};
  std::ranges::copy_if(objects.Fields(future), std::back_inserter(callbacks), [&](Address field) {
    return IsOneOf(objects.TypeName(field), {"function", "method", "functools.partial", "list"});
  });
  return callbacks;
}

}  // namespace

std::vector<Address> ObjectsOfCallbacks(Interpreter& python, Address future) {
  std::vector<Address> objects;
  for (const auto& [object, fd] : Explore(python.objects(), CallbacksOf(python.objects(), future), kDepthOfACallback,
                                          kMaxOfACallback, Streams::kSkip)) {
    objects.push_back(object);
  }
  std::ranges::sort(objects);
  return objects;
}

std::vector<Party> TasksThatComplete(Interpreter& python, const EventLoops& loops, Address future) {
  auto& completers = python.Notes<Completers>().by_object;
  if (!completers) {
    completers.emplace();
    // The children of one gather share a callback.
    std::map<std::vector<Address>, std::vector<Address>> by_callbacks;
    for (const auto& [task, id] : loops.ids) {
      const auto [slot, is_new] = by_callbacks.try_emplace(CallbacksOf(python.objects(), task));
      if (is_new) slot->second = ObjectsOfCallbacks(python, task);
      for (const Address object : slot->second) (*completers)[object].push_back(id);
    }
  }
  std::vector<Party> parties;
  for (const int id : (*completers)[future]) parties.push_back(python.threads().at(id).view->AsParty());
  return parties;
}

std::optional<int> SourceThatCompletes(Interpreter& python, Address loop, Address object) {
  const auto [slot, is_new] = python.Notes<LoopContents>().by_loop.try_emplace(loop);
  if (is_new) {
    slot->second = Explore(python.objects(), python::Referents(python.objects(), loop, python::kMaxItems),
                           kDepthOfALoop, kMaxOfALoop, Streams::kEnter);
  }
  const auto found = slot->second.find(object);
  if (found != slot->second.end()) return found->second;
  return slot->second.size() >= kMaxOfALoop ? std::optional(kNoDescriptor) : std::nullopt;
}

}  // namespace torchbpf::asyncio

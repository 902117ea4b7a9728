#include "runtimes/cpython/reach.h"

#include <algorithm>

#include "rules/user_code.h"

namespace torchbpf::python {
namespace {

constexpr int kMaxDepth = 3;
constexpr size_t kMaxVisited = 512;
constexpr size_t kMaxFanOut = 64;
constexpr size_t kNearbyFrames = 6;
constexpr size_t kMaxFollowed = 4000;  // For one thread, and for all of a process in one inspection.
constexpr size_t kMaxFollowedInAnInspection = 100'000;
constexpr Nanos kPartialReachLasts = 10 * kSecond;
constexpr size_t kMaxElementsFollowed = 256;

struct Spent {
  size_t objects = 0;
};

struct KnownReaches {
  std::map<int, Reach> by_tid;
};

struct Nearby {
  std::map<int, std::vector<Address>> by_tid;
};

// The functions that other threads and tasks were started with. The code that has started them names them too, but it
// is those threads that run them.
struct Targets {
  std::optional<absl::flat_hash_set<Address>> codes;
};

const absl::flat_hash_set<Address>& TargetsOf(Interpreter& python) {
  auto& codes = python.Notes<Targets>().codes;
  if (codes) return *codes;
  codes.emplace();
  for (const auto& [tid, thread] : python.threads()) {
    const auto root = std::find_if_not(thread.stack.rbegin(), thread.stack.rend(), IsThreadPlumbing);
    if (tid != python.process().pid() && root != thread.stack.rend()) codes->insert(root->code);
  }
  return *codes;
}

// It takes no account of order: any name in the code may be looked up on any object that the code reaches.
class NameWalker {
 public:
  NameWalker(Interpreter& python, const absl::flat_hash_set<Address>& skipped)
      : python_(python),
        skipped_(skipped),
        objects_(python.objects()),
        memory_(python.memory()),
        layout_(python.layout()) {
    // What the language, or PyTorch, calls without the code naming it.
    for (const absl::string_view name :
         {"__call__", "__iter__", "__next__", "__enter__", "__exit__", "__aiter__", "__anext__", "__aenter__",
          "__aexit__", "__getitem__", "__init__", "forward", "run"}) {
      AddName(name);
    }
  }

  void AddFrame(const PyFrame& frame) {
    if (IsThreadPlumbing(frame)) return;
    packages_.insert(std::string(python_.process().classifier->PackageOf(frame.file)));
    AddCode(frame.code, memory_.Follow(frame.address, layout_.frame_globals), /*running=*/true);
    for (const Address value : python_.frames().References(frame)) Add(value);
    for (const Address manager : python_.frames().Managers(frame)) {
      Add(manager);
      AddName("release");
    }
  }

  void Add(Address object) {
    if (!objects_.IsScalar(object) && reach_.objects.insert(object).second) pending_.push_back(object);
  }

  Reach Finish() && {
    size_t& spent = python_.Notes<Spent>().objects;
    for (size_t i = 0; i < pending_.size() && reach_.complete; ++i) {
      Expand(pending_[i]);
      reach_.complete = i < kMaxFollowed && ++spent < kMaxFollowedInAnInspection;
    }
    // A version that we do not know may keep a reference where we do not look.
    reach_.complete = reach_.complete && !layout_.assumed;
    return std::move(reach_);
  }

 private:
  void AddName(absl::string_view name) {
    const uint64_t key = Fingerprint(name);
    if (!reach_.names.insert(key).second) return;
    for (const Address value : std::exchange(unnamed_[key], {})) Add(value);
  }

  void AddAttributes(const Items& attributes) {
    for (const auto& [name, value] : attributes) {
      const uint64_t key = Fingerprint(absl::string_view(objects_.String(name)));
      reach_.names.contains(key) ? Add(value) : unnamed_[key].push_back(value);
    }
  }

  // The functions that it defines count as called.
  void AddCode(Address outermost, Address globals, bool running = false) {
    if (namespaces_.insert(globals).second) AddAttributes(objects_.DictItems(globals));
    for (std::vector<Address> codes = {outermost}; !codes.empty() && codes_.size() < kMaxFollowed;) {
      const Address code = codes.back();
      codes.pop_back();
      if (!(running && code == outermost) && skipped_.contains(code)) continue;
      if (objects_.TypeName(code) != "code" || !codes_.insert(code).second) continue;
      for (const Address name : objects_.Elements(memory_.Follow(code, layout_.code_names), kMaxFollowed)) {
        AddName(objects_.String(name));
      }
      std::ranges::copy(objects_.Elements(memory_.Follow(code, layout_.code_constants), kMaxElementsFollowed),
                        std::back_inserter(codes));
    }
  }

  // Following every library would reach everything.
  bool IsFollowed(const std::string& file) const {
    const absl::string_view package = python_.process().classifier->PackageOf(file);
    return python_.process().IsUserSource(file) || (!package.empty() && packages_.contains(package));
  }

  void ExpandFunction(Address function) {
    const Address code = memory_.Follow(function, layout_.function_code);
    if (IsFollowed(objects_.String(memory_.Follow(code, layout_.code_file)))) {
      AddCode(code, memory_.Follow(function, layout_.function_globals));
    }
  }

  // A bound method that was handed over, as in `emit=queue.put`, is as good as named.
  void ExpandMethod(Address method) {
    const Address callee = objects_.FirstField(method);
    if (objects_.TypeName(method) == "method") {
      Add(callee);
      AddName(objects_.String(memory_.Follow(memory_.Follow(callee, layout_.function_code), layout_.code_name)));
    } else {
      AddName(memory_.CString(memory_.Follow(callee), 64).value_or(""));
    }
    Add(objects_.SelfOf(method));
  }

  void ExpandClass(Address type) {
    if (!namespaces_.insert(type).second) return;
    const std::string& module =
        objects_.String(objects_.DictValue(memory_.Follow(type, layout_.type_dict), "__module__"));
    const auto is_its_package = [&](const std::string& package) {
      return Basename(package) == module.substr(0, module.find('.'));
    };
    // Most classes are a library's, and have hundreds of methods that would not be followed.
    if (module == "__main__" || std::ranges::any_of(packages_, is_its_package) ||
        python_.process().IsUserSource(objects_.String(python_.ModuleGlobal(module, "__file__")))) {
      AddAttributes(objects_.ClassAttributes(type));
    }
  }

  void Expand(Address object) {
    const std::string& type = objects_.TypeName(object);
    if (type == "module") {
      const Items globals = objects_.Attributes(object);
      if (IsFollowed(objects_.String(objects_.ValueOf(globals, "__file__")))) AddAttributes(globals);
      return;
    }
    if (objects_.IsClass(object)) return ExpandClass(object);
    if (objects_.SelfOf(object) != 0) return ExpandMethod(object);
    if (type == "function") ExpandFunction(object);
    if (const std::optional<PyFrame> frame = python_.frames().FrameOfGenerator(object)) return AddFrame(*frame);
    // A task stands by itself, and a loop leads to every task.
    if (StartsWithAny(type, {"_asyncio.", "uvloop."}) || absl::EndsWith(type, "EventLoop")) return;
    for (const Address field : objects_.Fields(object)) Add(field);
    for (const Address element : objects_.Elements(object, kMaxElementsFollowed)) Add(element);
    const Items items = objects_.DictItems(object);
    for (size_t i = 0; i < std::min(items.size(), kMaxElementsFollowed); ++i) {
      Add(items[i].first);
      Add(items[i].second);
    }
    if (type == "function") return;
    AddAttributes(objects_.Attributes(object));
    ExpandClass(objects_.TypeOf(object));
  }

  Interpreter& python_;
  const absl::flat_hash_set<Address>& skipped_;  // Code that counts only where it is on the stack.
  Objects& objects_;
  Memory& memory_;
  const Layout& layout_;
  Reach reach_;
  std::vector<Address> pending_;
  absl::flat_hash_map<uint64_t, std::vector<Address>> unnamed_;  // Attributes that no code has named so far.
  absl::flat_hash_set<Address> codes_;
  absl::flat_hash_set<Address> namespaces_;
  absl::flat_hash_set<std::string> packages_;  // Those of the frames.
};

}  // namespace

std::vector<Address> Referents(Objects& objects, Address object, size_t limit) {
  if (objects.IsScalar(object) || objects.IsClass(object) || objects.TypeName(object) == "module") return {};
  std::vector<Address> found = objects.Elements(object, limit);
  found.push_back(objects.SelfOf(object));
  if (IsOneOf(objects.TypeName(object), {"weakref", "weakref.ReferenceType"})) {
    found.push_back(objects.FirstField(object));
  }
  for (const Items& items : {objects.Attributes(object), objects.DictItems(object)}) {
    for (size_t i = 0; i < std::min(items.size(), limit); ++i) found.push_back(items[i].second);
  }
  std::ranges::copy(objects.Fields(object), std::back_inserter(found));
  std::erase_if(found, [&](Address referent) { return objects.IsScalar(referent); });
  return found;
}

// Breadth first, so that the bound cuts off what is furthest away.
void VisitFrom(Objects& objects, std::vector<Address> roots, const std::function<void(Address)>& visit) {
  absl::flat_hash_set<Address> seen;
  std::vector<Address> level = std::move(roots);
  for (int depth = 0; depth <= kMaxDepth; ++depth) {
    std::vector<Address> next;
    for (const Address object : level) {
      if (seen.size() >= kMaxVisited) return;
      if (objects.IsScalar(object) || !seen.insert(object).second) continue;
      visit(object);
      if (depth < kMaxDepth) std::ranges::copy(Referents(objects, object, kMaxFanOut), std::back_inserter(next));
    }
    level = std::move(next);
  }
}

void VisitReachable(Interpreter& python, const PyFrame& frame, const std::function<void(Address)>& visit) {
  VisitFrom(python.objects(), python.frames().References(frame), visit);
}

const std::vector<Address>& NearbyObjects(Interpreter& python, const PyThread& thread) {
  const auto [slot, is_new] = python.Notes<Nearby>().by_tid.try_emplace(thread.view->tid());
  if (!is_new) return slot->second;
  std::vector<Address> roots;
  size_t frames = 0;
  for (const PyFrame& frame : thread.stack) {
    if (StartsProcess(frame) || frames == kNearbyFrames) break;
    if (IsThreadPlumbing(frame) || HasRole{FrameRole::kProcessPlumbing}(frame)) continue;
    ++frames;
    std::ranges::copy(python.frames().References(frame), std::back_inserter(roots));
  }
  std::vector<Address>& nearby = slot->second;
  VisitFrom(python.objects(), std::move(roots), [&](Address object) { nearby.push_back(object); });
  return nearby;
}

bool Reach::Mentions(Names wanted) const {
  return std::ranges::any_of(wanted, [&](absl::string_view name) { return names.contains(Fingerprint(name)); });
}

bool Reach::Mentions(std::span<const std::string> wanted) const {
  return std::ranges::any_of(wanted, [&](const std::string& name) { return Mentions({absl::string_view(name)}); });
}

const Reach& ReachOf(const JobView& job, Interpreter& python, const PyThread& thread, Nanos since) {
  std::map<int, Reach>& known = python.process().State<KnownReaches>().by_tid;
  if (known.size() > python.threads().size()) {
    std::erase_if(known, [&](const auto& entry) { return !python.threads().contains(entry.first); });
  }
  Reach& reach = known[thread.view->tid()];
  // One that was cut short is the most expensive to repeat, and rules nothing out, so it may be a little old.
  const bool valid = reach.complete ? reach.found_at >= std::max(since, job.now - thread.view->facts.asleep_ns)
                                    : job.now - reach.found_at < kPartialReachLasts;
  if (reach.found_at == job.now || (reach.found_at != 0 && valid)) return reach;
  NameWalker walker(python, TargetsOf(python));
  for (size_t i = 0; i < std::min(thread.stack.size(), kMaxElementsFollowed) && !StartsProcess(thread.stack[i]); ++i) {
    walker.AddFrame(thread.stack[i]);
  }
  reach = std::move(walker).Finish();
  reach.found_at = job.now;
  return reach;
}

Reach ReachOfFunction(Interpreter& python, Address function) {
  const absl::flat_hash_set<Address> none;
  NameWalker walker(python, none);
  walker.Add(function);
  return std::move(walker).Finish();
}

}  // namespace torchbpf::python

#include "runtimes/cpython/library_rules.h"

#include <algorithm>

#include "absl/strings/str_join.h"
#include "base/endings.h"
#include "rules/rules.h"
#include "runtimes/cpython/awaited.h"
#include "runtimes/cpython/ended.h"
#include "runtimes/cpython/holders.h"
#include "runtimes/cpython/reach.h"
#include "runtimes/futex.h"
#include "runtimes/ipc/ipc.h"
#include "runtimes/readings.h"
#include "runtimes/rpc/remote_calls.h"

namespace torchbpf::python {
namespace {

constexpr size_t kMaxFramesMatched = 256;
constexpr size_t kFramesOfAKnownWait = 12;
constexpr size_t kMaxRuleValues = 64;

// Before 3.11 a function does not know its class, but a method's `self` does.
bool IsIn(Interpreter& python, const FramePattern& pattern, const PyFrame& frame) {
  if (!pattern.MayBeNamed(frame.function)) return false;
  if (!pattern.Matches(python.process().classifier->NameOf(frame.file, frame.scope, frame.function))) return false;
  const Address self = frame.scope.empty() && !pattern.scope().empty() ? python.frames().Local(frame, "self") : 0;
  return self == 0 || python.objects().IsInstance(self, pattern.scope().substr(pattern.scope().rfind('.') + 1));
}

// One rule on one frame. Without an origin, a name that is missing is no gap.
class RuleReading {
 public:
  RuleReading(const JobView& job, Interpreter& python, const PyThread& thread, const PyFrame& frame,
              const std::string& origin)
      : job_(job), python_(python), objects_(python.objects()), thread_(thread), frame_(frame), origin_(origin) {}

  // 0 if a step is unset or None, as a variable is before its first use. A name that is not there at all is a gap.
  Address ValueAt(const AttributePath& path) const {
    if (path.empty()) return 0;
    const auto is_first = [&](Address name) { return objects_.String(name) == path[0]; };
    const bool local = std::ranges::any_of(python_.frames().VariableNames(frame_), is_first);
    Address value =
        local ? python_.frames().Local(frame_, path[0])
              : objects_.DictValue(python_.memory().Follow(frame_.address, python_.layout().frame_globals), path[0]);
    if (!local && value == 0) Misfit(path, absl::StrCat("it has no variable ", path[0]));
    for (size_t step = 1; step < path.size() && IsSet(value); ++step) {
      const Address owner = std::exchange(value, AttributeOf(value, path[step]));
      if (value == 0 && objects_.TypeName(owner) != "dict") {
        Misfit(path, absl::StrCat("this ", objects_.TypeName(owner), " keeps no attribute ", path[step]));
      }
    }
    return IsSet(value) ? value : 0;
  }

  // A container stands for its elements.
  std::vector<Address> ValuesAt(const AttributePath& path) const {
    const Address value = ValueAt(path);
    if (objects_.TypeName(value) == "dict") {
      std::vector<Address> values;
      for (const auto& [key, item] : objects_.DictItems(value)) {
        if (values.size() < kMaxRuleValues) values.push_back(item);
      }
      return values;
    }
    if (IsOneOf(objects_.TypeName(value), {"list", "tuple", "set", "frozenset", "collections.deque"})) {
      return objects_.Elements(value, kMaxRuleValues);
    }
    return value != 0 ? std::vector{value} : std::vector<Address>();
  }

  std::vector<Key> KeysAt(const AttributePath& path, const std::string& library) const {
    std::vector<Key> keys;
    for (const Address value : ValuesAt(path)) {
      const std::optional<int64_t> number = objects_.Signed(value);
      if (!number && objects_.TypeName(value) != "str") {
        Misfit(path, absl::StrCat("a key has to be a str or an int, and this is a ", objects_.TypeName(value)));
        continue;
      }
      const std::string text = number ? absl::StrCat(*number) : objects_.String(value);
      keys.push_back(RemoteKey("rule", library, text));
    }
    return keys;
  }

  Key KeyOfObject(Address object) const { return {"rule:" + KeyOf(python_.process(), object)}; }

  std::vector<Party> PartiesAt(const AttributePath& path) const {
    std::vector<Party> parties;
    for (const Address value : ValuesAt(path)) {
      const bool is_process = objects_.IsInstance(value, "BaseProcess");
      if (objects_.IsInstance(value, "Thread")) {
        AddThread(value, parties);
      } else if (is_process || objects_.IsInstance(value, "Popen")) {
        AddProcess(is_process ? objects_.Attribute(value, "_popen") : value, parties);
      } else {
        Misfit(path, absl::StrCat("a provider has to be a Thread, a Process or a Popen, and this is a ",
                                  objects_.TypeName(value)));
      }
    }
    return parties;
  }

 private:
  bool IsSet(Address value) const { return !IsOneOf(objects_.TypeName(value), {"", "NoneType"}); }

  // A property would have to be called.
  Address AttributeOf(Address object, const std::string& name) const {
    if (objects_.TypeName(object) == "dict") return objects_.DictValue(object, name);
    const Address own = objects_.Attribute(object, name);
    const Address value = own != 0 ? own : objects_.ValueOf(objects_.ClassAttributes(objects_.TypeOf(object)), name);
    return objects_.TypeName(value) == "property" ? 0 : value;
  }

  void AddThread(Address thread, std::vector<Party>& parties) const {
    if (const ThreadView* view = python_.ThreadOfObject(thread)) {
      parties.push_back(view->AsParty());
    } else if (std::ranges::count(EndedThreads(job_, python_), thread, &EndedThread::object) > 0) {
      parties.push_back(EndOfThreadObject(job_, python_, thread));
    } else {
      parties.push_back({.kind = Party::Kind::kOutside});  // It has yet to start.
    }
  }

  void AddProcess(Address popen, std::vector<Party>& parties) const {
    const uint64_t pid = objects_.Unsigned(objects_.Attribute(popen, "pid")).value_or(0);
    const ProcessView* process = pid != 0 ? job_.FindLocalProcess(python_.process(), pid) : nullptr;
    std::map<int, EndedChild> ended;
    AddChildObject(job_, python_, popen, ended);
    if (!ended.empty()) {
      parties.push_back(ended.begin()->second.party);
    } else if (process == nullptr) {
      parties.push_back({.kind = Party::Kind::kOutside});
    } else {
      parties.push_back(process->zombie() ? GoneParty(process->pid(), 0, EndingOfStatus(process->leader.exit_code))
                                          : Party{Party::Kind::kProcess, process->pid()});
    }
  }

  // The frames of a running thread change while they are read.
  void Misfit(const AttributePath& path, absl::string_view problem) const {
    if (!thread_.view->blocked() || origin_.empty()) return;
    job_.AddGap({GapCode::kRuleDoesNotFit,
                 absl::StrCat("the rule at ", origin_, " cannot read ", absl::StrJoin(path, "."), " in ",
                              frame_.function, "(): ", problem, ". Bring the rule up to date with its library"),
                 python_.process().pid()});
  }

  const JobView& job_;
  Interpreter& python_;
  Objects& objects_;
  const PyThread& thread_;
  const PyFrame& frame_;
  const std::string& origin_;
};

// The outermost call that a rule describes. The user's code in another file is a callback, and so no part of the wait.
std::pair<const WaitRule*, const PyFrame*> CustomRuleOf(Interpreter& python, const PyThread& thread) {
  std::pair<const WaitRule*, const PyFrame*> found;
  for (const WaitRule& rule : python.process().classifier->rules().waits) {
    const std::string* own_file = nullptr;
    for (size_t i = 0; rule.kind == WaitKind::kCustom && i < std::min(thread.stack.size(), kMaxFramesMatched); ++i) {
      const PyFrame& frame = thread.stack[i];
      if (StartsProcess(frame) || (own_file != nullptr && frame.file != *own_file)) break;
      if (IsIn(python, rule.frame, frame) && (found.second == nullptr || &frame > found.second)) {
        found = {&rule, &frame};
      }
      if (python.process().IsUserSource(frame.file)) own_file = &frame.file;
    }
  }
  return found;
}

// The library's own lock is in the way, and its holder says more than the rule does.
bool AwaitsHeldLock(Interpreter& python, const PyThread& thread) {
  const Awaited& awaited = AwaitedBy(python, thread);
  return awaited.owner_field != 0 ||
         (awaited.kind == Awaited::Kind::kLock && !ThreadsInsideWith(python, awaited.object).empty());
}

bool IsPolling(const PyThread& thread) {
  const ThreadView& view = *thread.view;
  if (view.runs_on != 0) return thread.stack[0].Is("/asyncio/tasks.py", {"sleep"});
  return !view.blocked() || IsInSleep(view) || FutexCallOf(view).value_or(FutexCall{}).timed;
}

// A call may have returned and begun again unseen if it has another key, or if a provider has moved on.
uint64_t FingerprintOfProviders(const ProcessView& process, const Resource& resource) {
  uint64_t fingerprint = 0;
  for (const Key& key : resource.needs) fingerprint = Fingerprint(fingerprint, key.name);
  for (const Party& party : resource.parties) {
    const auto provider = process.threads.find(party.tid);
    if (provider == process.threads.end()) continue;
    fingerprint = Fingerprint(fingerprint, provider->second.signs.counters, provider->second.signs.objects);
  }
  return fingerprint;
}

std::optional<SeenWait> CustomWait(const Readings& readings, const ThreadView& view) {
  Interpreter* python = view.state() < ThreadState::kStopped ? readings.python.Of(*view.process) : nullptr;
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr) return std::nullopt;
  const auto [rule, frame] = CustomRuleOf(*python, *thread);
  if (rule == nullptr || AwaitsHeldLock(*python, *thread)) return std::nullopt;
  const RuleReading reading(readings.job, *python, *thread, *frame, rule->origin);
  const Address object = rule->object.empty() ? python->frames().Local(*frame, "self") : reading.ValueAt(rule->object);
  SeenWait wait{.resource = {.key = absl::StrCat("rule:", view.tid()),
                             .kind = rule->kind,
                             .what = rule->what + (object != 0 ? NameInCode(*python, *thread, object) : ""),
                             .needs_all = false,
                             .parties = reading.PartiesAt(rule->provider),
                             .evidence = Evidence::kStrong,
                             .basis = "the rule at " + rule->origin,
                             .advice = rule->advice,
                             .needs = reading.KeysAt(rule->key, rule->library)},
                .idle = view.library_thread || rule->expects == WaitRule::Expects::kWork,
                .request = rule->expects == WaitRule::Expects::kAnswer};
  const bool polls = IsPolling(*thread);
  Resource& resource = wait.resource;
  // Only its providers tell how long a call that polls has lasted, so they cannot wait until it is known to have.
  const bool searches = polls ? !view.library_thread : IsWorthSearching(readings.job, view);
  if (object != 0 && resource.parties.empty() && !rule->ended_by.empty() && searches) {
    FindProviders(readings, *python, *thread, {object, WaitKind::kCustom, "", rule->ended_by}, polls, resource);
  }
  if (polls) {
    wait.timed = wait.polls = wait.moves = true;
    wait.until_changed = Fingerprint(FingerprintOfCall(*python, *thread, *frame, object),
                                     FingerprintOfProviders(*view.process, resource));
    // Nothing else would tell one long call from many short ones.
    wait.request = wait.request && !(resource.parties.empty() && resource.needs.empty());
  }
  if (object != 0) resource.needs.push_back(reading.KeyOfObject(object));
  return wait;
}

void AddProvisions(const Readings& readings, const ThreadView& view, std::vector<Provision>& provisions) {
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr) return;
  for (const ProvidesRule& rule : view.process->classifier->rules().provisions) {
    for (size_t i = 0; i < std::min(thread->stack.size(), kMaxFramesMatched) && !StartsProcess(thread->stack[i]); ++i) {
      if (provisions.size() >= kMaxRuleValues || !IsIn(*python, rule.frame, thread->stack[i])) continue;
      const RuleReading reading(readings.job, *python, *thread, thread->stack[i], rule.origin);
      for (Key& key : reading.KeysAt(rule.key, rule.library)) provisions.push_back({std::move(key)});
      for (const Address object : reading.ValuesAt(rule.object)) provisions.push_back({reading.KeyOfObject(object)});
    }
  }
}

// Nothing if the call has yet to begin its task, or has finished it.
std::optional<uint64_t> InstanceOf(const JobView& job, Interpreter& python, const PyThread& thread, const PyFrame& call,
                                   const TaskRule& rule) {
  static const std::string kNoOrigin;
  const RuleReading reading(job, python, thread, call, kNoOrigin);
  Objects& objects = python.objects();
  const Address done = reading.ValueAt(rule.done);
  const auto is_excused = [&](const PyFrame& inner) {
    return std::ranges::any_of(rule.unless, [&](const FramePattern& pattern) { return IsIn(python, pattern, inner); });
  };
  if ((done != 0 && objects.Signed(done) != 0) || std::any_of(thread.stack.data(), &call, is_excused)) {
    return std::nullopt;
  }
  uint64_t instance = 0;
  for (const AttributePath& path : rule.instance) {
    const std::vector<Address> values = reading.ValuesAt(path);
    if (values.empty()) return std::nullopt;
    // A new object often lies where the last one did.
    for (const Address value : values) {
      const uint64_t number = objects.TypeName(value) == "float" ? objects.FirstField(value) : 0;
      instance = Fingerprint(instance, value, number, objects.Signed(value), objects.String(value));
    }
  }
  return instance;
}

// The innermost call that a rule describes.
std::optional<SeenTask> TaskOfRule(const Readings& readings, const ThreadView& view) {
  Interpreter* python = readings.python.Of(*view.process);
  const PyThread* thread = python != nullptr ? python->ThreadOf(view) : nullptr;
  if (thread == nullptr) return std::nullopt;
  for (size_t i = 0; i < std::min(thread->stack.size(), kMaxFramesMatched) && !StartsProcess(thread->stack[i]); ++i) {
    for (const TaskRule& rule : view.process->classifier->rules().tasks) {
      if (!IsIn(*python, rule.frame, thread->stack[i])) continue;
      const std::optional<uint64_t> instance = InstanceOf(readings.job, *python, *thread, thread->stack[i], rule);
      if (!instance) return std::nullopt;
      return SeenTask{{.kind = rule.request ? "request" : "call",
                       .what = rule.what,
                       .advice = rule.advice,
                       .excused_by_progress = rule.request},
                      *instance};
    }
  }
  return std::nullopt;
}

// A recogniser that finds nothing where it looks would otherwise give a wait with no parties, and no hint of why.
void CheckReads(const Readings& readings, const ProcessView& process) {
  Interpreter* python = readings.python.Of(process);
  if (python == nullptr) return;
  for (const auto& [tid, thread] : python->threads()) {
    if (thread.view->library_thread || !thread.view->blocked()) continue;
    for (size_t i = 0; i < std::min(thread.stack.size(), kFramesOfAKnownWait); ++i) {
      for (const ReadsRule& rule : process.classifier->rules().reads) {
        if (!IsIn(*python, rule.frame, thread.stack[i])) continue;
        const RuleReading reading(readings.job, *python, thread, thread.stack[i], rule.origin);
        for (const AttributePath& path : rule.paths) reading.ValueAt(path);
      }
    }
  }
}

}  // namespace

uint64_t FingerprintOfCall(Interpreter& python, const PyThread& thread, const PyFrame& call, Address object) {
  Objects& objects = python.objects();
  uint64_t fingerprint = object;
  const auto add = [&](const Items& items) {
    for (const auto& [name, value] : items) {
      if (!objects.Signed(value) && objects.IsScalar(value)) continue;
      fingerprint = Fingerprint(fingerprint, value, objects.Signed(value), objects.Elements(value, 1));
    }
  };
  add(objects.Attributes(object));
  const PyFrame* end = thread.stack.data() + std::min(thread.stack.size(), kMaxFramesMatched);
  for (const PyFrame* frame = &call + 1; frame < end && !StartsProcess(*frame); ++frame) {
    fingerprint = Fingerprint(fingerprint, frame->offset, python.frames().FingerprintOfVariables(*frame));
    if (frame->function != "<module>") continue;
    add(objects.DictItems(python.memory().Follow(frame->address, python.layout().frame_globals)));
  }
  return fingerprint;
}

std::optional<Signal> SignalOnStack(Interpreter& python, const PyThread& thread, bool shared) {
  std::optional<Signal> signal;
  for (const PyFrame& frame : thread.stack) {
    const bool plumbing = IsThreadPlumbing(frame) || HasRole{FrameRole::kProcessPlumbing}(frame);
    // Whatever the callers want, they first need that lock.
    if (!plumbing || StartsProcess(frame) || (signal && IsLock(signal->kind))) break;
    for (const WaitRule& rule : python.process().classifier->rules().waits) {
      if (rule.kind == WaitKind::kCustom || rule.shared != shared || !IsIn(python, rule.frame, frame)) continue;
      signal = {python.frames().Local(frame, "self"), rule.kind.row().value, rule.what.c_str(), rule.ended_by};
    }
  }
  return signal;
}

Advice ResultByRule(Interpreter& python, const PyThread& thread) {
  for (const WorkRule& rule : python.process().classifier->rules().work) {
    const auto matches = [&](const FramePattern& pattern) { return IsIn(python, pattern, thread.stack[0]); };
    if (!thread.stack.empty() && std::ranges::any_of(rule.frames, matches)) return rule.result;
  }
  return {};
}

Runtime LibraryRulesRuntime() {
  return {
      .inspect = CheckReads, .waits = {{Layer::kFramework, CustomWait}}, .task = TaskOfRule, .provides = AddProvisions};
}

}  // namespace torchbpf::python

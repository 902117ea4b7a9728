#include "rules/user_code.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/id_map.h"
#include "base/text.h"
#include "rules/rules.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxCachedPaths = 1 << 14;

template <typename Value, typename Rule>
Value Cached(absl::flat_hash_map<std::string, Value>& known, const std::string& path, Rule rule) {
  if (known.size() > kMaxCachedPaths) known.clear();
  const auto [slot, is_new] = known.try_emplace(path);
  if (is_new) slot->second = rule();
  return slot->second;
}

// Under lib/python3.N lie both the standard library and what was installed into the environment.
bool InPythonLibrary(absl::string_view path) {
  return ContainsAny(path, {"/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/lib/python2"});
}

bool IsListed(absl::string_view path, const UserCode& user_code) {
  return std::ranges::any_of(user_code.paths, [&](absl::string_view listed) {
    absl::string_view rest = path;
    return !listed.empty() && absl::ConsumePrefix(&rest, absl::StripSuffix(listed, "/")) &&
           (rest.empty() ? !path.empty() : rest[0] == '/');
  });
}

const Rules& RulesOf(const UserCode& user_code) { return *(user_code.rules ? user_code.rules : BuiltInRules()); }

// A compiler's cache can be anywhere. It names each file by a hash, in a folder named by two of its letters.
bool IsGenerated(absl::string_view path) {
  constexpr size_t kHashedNameSize = 55;
  const absl::string_view name = Basename(path);
  return name.size() == kHashedNameSize && Basename(Dirname(path)) == name.substr(1, 2);
}

bool IsInLibraryFolder(absl::string_view path, const UserCode& user_code) {
  return InPythonLibrary(path) || IsGenerated(path) || !InstalledPackageOf(path, user_code).empty() ||
         RulesOf(user_code).Lists(NameList::kPaths, path);
}

// Code from a string is the user's if it is the program, as with -c. Anywhere else some library has made it up.
void UnmarkStrings(std::vector<Frame>& stack) {
  bool is_program = true;
  for (size_t index = stack.size(); index-- > 0;) {
    Frame& frame = stack[index];
    if (!frame.python) continue;
    if (frame.file != "<string>") {
      is_program = is_program && IsStandardLibrary(frame.file);
      continue;
    }
    // multiprocessing starts its processes with a -c script of its own.
    const auto callee =
        std::find_if(stack.rend() - static_cast<ptrdiff_t>(index), stack.rend(), std::mem_fn(&Frame::python));
    const bool bootstrap =
        frame.function == "<module>" && callee != stack.rend() && HasRole{FrameRole::kStartsChildInterpreter}(*callee);
    frame.user = frame.user && is_program && !bootstrap;
  }
}

}  // namespace

absl::string_view InstalledPackageOf(absl::string_view path, const UserCode& user_code) {
  for (const absl::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t at = path.rfind(folder); at != absl::string_view::npos) {
      return path.substr(0, path.find('/', at + folder.size()));
    }
  }
  for (const std::string& folder : user_code.library_paths) {
    if (!absl::StartsWith(path, folder) || folder.empty()) continue;
    const absl::string_view package = path.substr(0, path.find('/', folder.size()));
    if (folder.back() == '/' || package == folder) return package;
  }
  return "";
}

bool IsStandardLibrary(absl::string_view path) {
  return absl::StartsWith(path, "<frozen ") || (InPythonLibrary(path) && InstalledPackageOf(path, {}).empty());
}

UserCode UserCodeOf(const Inspection& inspection, UserCode given) {
  constexpr size_t kMaxPaths = 256;
  std::set<std::string> paths;
  for (const Process& process : inspection.processes) {
    paths.insert(process.user_paths.begin(), process.user_paths.end());
  }
  std::copy_n(paths.begin(), std::min(paths.size(), kMaxPaths), std::back_inserter(given.paths));
  return given;
}

bool IsLibcPath(absl::string_view path) {
  return StartsWithAny(Basename(path), {"libc.so", "libc-2.", "libpthread", "ld-linux", "ld-2."});
}

bool IsUserBinary(absl::string_view path, const UserCode& user_code) {
  if (IsListed(path, user_code)) return true;
  const Rules& rules = RulesOf(user_code);
  return absl::StartsWith(path, "/") && !IsLibcPath(path) && !rules.Lists(NameList::kBinaries, Basename(path)) &&
         !rules.Lists(NameList::kBinaryPaths, path) && !IsInLibraryFolder(path, user_code);
}

bool IsUserSource(absl::string_view path, const UserCode& user_code) {
  if (IsListed(path, user_code)) return true;
  if (absl::StartsWith(path, "<")) return StartsWithAny(path, {"<string>", "<stdin>", "<ipython", kPickledFile});
  return !path.empty() && !RulesOf(user_code).Lists(NameList::kSourcePaths, path) &&
         !IsInLibraryFolder(path, user_code);
}

// The part of a stack that could not be read may be the user's.
bool IsLibraryThread(bool is_main, bool whole_stack, const std::vector<Frame>& stack) {
  return !is_main && whole_stack && std::ranges::none_of(stack, &Frame::user);
}

const Rules& Classifier::rules() const { return RulesOf(user_code_); }

Classifier& Classifier::With(const std::vector<std::string>& library_paths) {
  if (library_paths.empty()) return *this;
  std::unique_ptr<Classifier>& variant = variants_[library_paths];
  if (!variant) variant = std::make_unique<Classifier>(UserCode{user_code_.paths, {}, user_code_.rules, library_paths});
  return *variant;
}

Classifier::SourceFacts Classifier::FactsOf(const std::string& path) {
  return Cached(sources_, path, [&] {
    return SourceFacts{torchbpf::IsUserSource(path, user_code_), IsStandardLibrary(path), PackageOf(path).size()};
  });
}

FrameName Classifier::NameOf(const std::string& file, absl::string_view scope, absl::string_view function) {
  const SourceFacts facts = FactsOf(file);
  using enum Location;
  return {file, facts.standard ? kStandardLibrary : facts.package_size > 0 ? kInstalled : kElsewhere, scope, function};
}

uint64_t Classifier::RolesOf(const std::string& file, absl::string_view scope, absl::string_view function) {
  return Cached(roles_, absl::StrCat(file, ":", scope, ":", function), [&] {
    const FrameName name = NameOf(file, scope, function);
    uint64_t roles = 0;
    for (const auto& [pattern, role] : rules().frames) roles |= pattern.Matches(name) ? BitOf(role) : 0;
    return roles;
  });
}

uint64_t Classifier::RolesOfNative(const Frame& frame) const {
  uint64_t roles = 0;
  const absl::string_view library = Basename(frame.module);
  for (const auto& [prefix, role] : rules().native_frames) {
    if (absl::StartsWith(frame.function, prefix) || absl::StartsWith(library, prefix)) roles |= BitOf(role);
  }
  return roles;
}

bool Classifier::IsUserFrame(const Frame& frame) {
  if (!frame.python && !Cached(binaries_, frame.module, [&] { return IsUserBinary(frame.module, user_code_); })) {
    return false;
  }
  if (frame.python || !frame.file.empty()) return IsUserSource(frame.file);
  // Without debug info, only its name shows what the linker has put into the user's program.
  return !StartsWithAny(frame.function, {"_start", "std::", "__", "pthread_", "start_thread"});
}

void Classifier::MarkUserFrames(std::vector<Frame>& stack) {
  bool inherited = false;
  for (Frame& frame : stack) {
    frame.roles = frame.python ? RolesOf(frame.file, frame.scope, frame.function) : RolesOfNative(frame);
    frame.package = frame.python ? frame.file.substr(0, FactsOf(frame.file).package_size) : "";
    inherited = inherited || StartsProcess(frame);
    frame.user = !inherited && IsUserFrame(frame);
  }
  UnmarkStrings(stack);
}

const Stack& Classifier::Marked(const Stack& stack) {
  const auto [slot, is_new] = marked_.try_emplace(stack, stack);
  if (!is_new) return slot->second;
  std::vector<Frame> frames = *stack;
  MarkUserFrames(frames);
  return frames == *stack ? slot->second : slot->second = std::make_shared<const std::vector<Frame>>(std::move(frames));
}

// The first rule that matches, so that a file can put its most telling one first.
void Classifier::AdviseOnCollective(const Thread& thread, Resource& resource) {
  const auto [slot, is_new] = collective_advice_.try_emplace(thread.stack);
  for (size_t i = 0; is_new && slot->second.empty() && i < rules().collectives.size(); ++i) {
    const CollectiveRule& rule = rules().collectives[i];
    const auto matches = [&](const Frame& frame) {
      const FrameName name = NameOf(frame.file, frame.scope, frame.function);
      return frame.python && std::ranges::any_of(rule.frames, [&](const auto& one) { return one.Matches(name); });
    };
    if (std::ranges::any_of(*thread.stack, matches)) slot->second = rule.advice;
  }
  resource.advice = slot->second;
}

void Classifier::Classify(Inspection& inspection) {
  IdMap<Classifier*> by_pid;
  for (const Process& process : inspection.processes) by_pid[process.pid] = &With(process.library_paths);
  const auto own = [&](int pid) { return by_pid.Has(pid) ? by_pid.Get(pid) : this; };
  const auto mark = [&](int pid, Stack& stack) { stack = stack ? own(pid)->Marked(stack) : stack; };
  for (Timeline& timeline : inspection.timelines) {
    for (Occupation& occupation : timeline.occupations) {
      mark(timeline.pid, occupation.stack);
      // A worker that has ended since had the libraries of its parent.
      mark(by_pid.Has(occupation.end_pid) ? occupation.end_pid : timeline.pid, occupation.end_stack);
    }
    for (OtherWork& work : timeline.others) mark(timeline.pid, work.stack);
    if (timeline.recompilation) mark(timeline.pid, timeline.recompilation->function);
  }
  for (Thread& thread : inspection.threads) {
    const bool was_library = thread.library_thread;
    if (thread.stack) {
      thread.stack = own(thread.pid)->Marked(thread.stack);
      thread.library_thread = IsLibraryThread(thread.tid == thread.pid, thread.whole_stack, *thread.stack);
    }
    if (!thread.wait) continue;
    Resource& resource = inspection.resources[thread.wait->resource];
    if (resource.in_group && resource.advice.empty() && thread.stack) {
      own(thread.pid)->AdviseOnCollective(thread, resource);
    }
    const Outlook outlook = resource.kind.row().outlook;
    ApplyOutlook(outlook, *thread.wait);
    // Capture has seen which barrier or semaphore it is, so its word stands unless it mistook the thread.
    if (outlook == Outlook::kIdleInLibrary && thread.library_thread != was_library) {
      thread.wait->idle = thread.library_thread;
    }
  }
}

}  // namespace torchbpf

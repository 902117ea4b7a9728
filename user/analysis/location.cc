#include "analysis/location.h"

#include <algorithm>
#include <span>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/strip.h"
#include "base/paths.h"
#include "base/text.h"
#include "rules/user_code.h"

namespace torchbpf {
namespace {

constexpr ptrdiff_t kLeastFrameworkFrames = 3;

using Frames = std::span<const Frame>;

bool IsInstalled(const Frame& frame) { return !frame.package.empty(); }

// Without those that a fork has copied.
Frames OwnFrames(const Stack& stack) {
  return stack ? Frames(stack->begin(), std::ranges::find_if(*stack, StartsProcess)) : Frames();
}

// What the user's innermost line has called, or all if there is no such line.
Frames LibraryFrames(const Stack& stack) {
  const Frames own = OwnFrames(stack);
  return {own.begin(), std::ranges::find_if(own, &Frame::user)};
}

// A console script, as pip writes it, only calls a function of its package.
bool IsOfProgram(const Frame& frame) {
  return frame.user &&
         (frame.function != "<module>" || Basename(Dirname(frame.file)) != "bin" || absl::EndsWith(frame.file, ".py"));
}

// A function that a library defines inside another is mostly a decorator's.
bool TellsNothing(const Frame& frame) {
  return IsWrapper(frame) || absl::StrContains(frame.scope, "<locals>") || HasRole{FrameRole::kCommunicates}(frame);
}

bool IsOfLauncher(const Frame& frame) {
  return HasRole{FrameRole::kLaunchesRanks}(frame) ||
         (HasRole{FrameRole::kJoinsProcesses}(frame) && HasRole{FrameRole::kTensorLibrary}(frame));
}

// The package that the user has called, and not those that it calls in turn. Empty for the standard library.
std::optional<absl::string_view> PackageCalled(Frames frames, bool has_wait) {
  const auto called = std::find_if(frames.rbegin(), frames.rend(), IsInstalled);
  if (called == frames.rend()) return has_wait ? std::nullopt : std::optional<absl::string_view>("");
  const bool wait_tells_as_much =
      HasRole{FrameRole::kTensorLibrary}(*called) || std::ranges::count_if(frames, IsInstalled) < kLeastFrameworkFrames;
  return has_wait && wait_tells_as_much ? std::nullopt : std::optional<absl::string_view>(called->package);
}

// In a rank that a framework has forked, the location is PyTorch's, and none of the frames is the user's.
std::optional<absl::string_view> FrameworkAround(Frames frames) {
  const HasRole is_torch{FrameRole::kTensorLibrary};
  const auto innermost = std::ranges::find_if(frames, IsInstalled);
  if (innermost == frames.end() || !is_torch(*innermost)) return std::nullopt;
  const auto found = std::find_if(frames.rbegin(), frames.rend(),
                                  [&](const Frame& frame) { return IsInstalled(frame) && !is_torch(frame); });
  return found != frames.rend() ? std::optional<absl::string_view>(found->package) : std::nullopt;
}

std::string PythonLibraryOf(const Frame& frame) {
  const std::string file = FileInWords(frame);
  const std::string name = file.substr(0, file.find_first_of("./"));
  return name == "concurrent" ? "concurrent.futures" : name;
}

}  // namespace

absl::string_view NameOfFile(absl::string_view path) {
  const bool is_cell = absl::StartsWith(path, "<ipython-input-") ||
                       (absl::StartsWith(Basename(Dirname(path)), "ipykernel_") && absl::EndsWith(path, ".py") &&
                        std::ranges::all_of(absl::StripSuffix(Basename(path), ".py"), absl::ascii_isdigit));
  return is_cell ? "notebook cell" : Basename(path);
}

std::string FileInWords(const Frame& frame) {
  const absl::string_view file = frame.file;
  const absl::string_view folder = Dirname(frame.package);
  if (!folder.empty() && absl::StartsWith(file, frame.package)) return std::string(file.substr(folder.size() + 1));
  const size_t version = IsStandardLibrary(file) ? file.rfind("/python") : absl::string_view::npos;
  const size_t slash = version != absl::string_view::npos ? file.find('/', version + 1) : version;
  return std::string(slash != absl::string_view::npos ? file.substr(slash + 1) : NameOfFile(file));
}

bool IsWrapper(const Frame& frame) {
  return ContainsAny(frame.function, {"wrap", "decorate", "inner", "<"}) || frame.function == "__call__" ||
         HasRole{FrameRole::kWrapper}(frame);
}

std::string LineInWords(const Frame& frame) { return absl::StrCat(FileInWords(frame), ":", frame.line); }

std::string PlaceInWords(const Frame& frame) {
  return LineInWords(frame) + (frame.source.empty() ? "" : " `" + frame.source + "`");
}

std::string FunctionInWords(const Frame& frame) {
  return frame.function == "<module>" ? FileInWords(frame) : absl::StrCat(frame.function, "() of ", FileInWords(frame));
}

std::optional<Frame> LocationOf(const Stack& stack) {
  if (!stack) return std::nullopt;
  const auto own_end = std::ranges::find_if(*stack, StartsProcess);
  // A frame of the user's that has no line is less use than the one that called it and has.
  for (bool (*test)(const Frame&) : std::initializer_list<bool (*)(const Frame&)>{
           [](const Frame& frame) { return frame.user && frame.line > 0; },
           [](const Frame& frame) { return frame.user && !frame.function.empty(); },
           [](const Frame& frame) {
             return frame.python && !IsStandardLibrary(frame.file) && frame.file != "<string>";
           },
           [](const Frame& frame) { return !frame.function.empty(); }}) {
    if (const auto found = std::find_if(stack->begin(), own_end, test); found != own_end) return *found;
  }
  return std::nullopt;
}

std::optional<Frame> FrameworkFrameOf(const Stack& stack, bool has_wait) {
  const Frames frames = LibraryFrames(stack);
  const bool called_by_user = frames.size() < OwnFrames(stack).size();
  const auto called = std::find_if(frames.rbegin(), frames.rend(),
                                   [](const Frame& frame) { return frame.python && !IsWrapper(frame); });
  if (called == frames.rend()) return std::nullopt;
  // The user's line has that name in it already.
  const auto is_news = [&](const Frame& frame) { return !called_by_user || frame.function != called->function; };
  const auto stage = std::ranges::find_if(frames, HasRole{FrameRole::kStage});
  if (stage != frames.end()) return is_news(*stage) ? std::optional(*stage) : std::nullopt;
  const std::optional<absl::string_view> package =
      called_by_user ? PackageCalled(frames, has_wait) : FrameworkAround(frames);
  const auto found = std::ranges::find_if(
      frames, [&](const Frame& frame) { return frame.python && package == frame.package && !TellsNothing(frame); });
  return found != frames.end() && is_news(*found) ? std::optional(*found) : std::nullopt;
}

bool IsLaunching(const Stack& stack) { return std::ranges::any_of(LibraryFrames(stack), IsOfLauncher); }

bool CallsLibrary(const Stack& stack, FrameRole role) {
  return std::ranges::any_of(LibraryFrames(stack), HasRole{role});
}

bool RunsTheProgram(const Stack& stack) {
  return std::ranges::any_of(OwnFrames(stack), IsOfProgram) && !IsLaunching(stack);
}

std::string LibraryOf(const Stack& stack) {
  const Frames frames = OwnFrames(stack);
  const auto outermost = [&](auto test) {
    const auto found = std::find_if(frames.rbegin(), frames.rend(), test);
    return found != frames.rend() ? &*found : nullptr;
  };
  const Frame* python = outermost(IsInstalled);
  if (python == nullptr) {
    python = outermost([](const Frame& frame) {
      return frame.python && absl::StartsWith(frame.file, "/") &&
             !IsOneOf(Basename(frame.file), {"threading.py", "queue.py"});
    });
  }
  if (python != nullptr) return PythonLibraryOf(*python);
  // Only the user starts a thread in something as bare as Queue.get.
  if (std::ranges::any_of(frames, &Frame::python)) return "";
  const Frame* native = outermost([](const Frame& frame) {
    return absl::StartsWith(frame.module, "/") && !IsLibcPath(frame.module) &&
           !StartsWithAny(Basename(frame.module), {"libstdc++", "libc++", "python", "libpython"});
  });
  if (native == nullptr) return "";
  const absl::string_view package = Basename(InstalledPackageOf(native->module, {}));
  // All of NVIDIA's wheels share one folder.
  const absl::string_view name = IsOneOf(package, {"", "nvidia"}) ? Basename(native->module) : package;
  return std::string(name.substr(0, name.find('.')));
}

std::string TitleOfJob(const Inspection& inspection, const std::vector<const Process*>& processes) {
  absl::flat_hash_set<int> own;
  for (const Thread& thread : inspection.threads) {
    if (thread.tid == thread.pid && std::ranges::any_of(OwnFrames(thread.stack), IsOfProgram)) own.insert(thread.pid);
  }
  const auto found = std::ranges::find_if(
      processes, [&](const Process* process) { return !process->title.empty() && own.contains(process->pid); });
  const Process& named = found != processes.end() ? **found : *processes.at(0);
  return named.title.empty() ? named.name : named.title;
}

}  // namespace torchbpf

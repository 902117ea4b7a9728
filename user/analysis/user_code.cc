#include "analysis/user_code.h"

#include <algorithm>
#include <functional>
#include <set>

#include "absl/strings/strip.h"
#include "base/files.h"
#include "base/gpu_libraries.h"
#include "base/text.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxCachedPaths = 1 << 14;

template <typename Rule>
bool Cached(absl::flat_hash_map<std::string, bool>& known, const std::string& path, Rule rule) {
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

// Inductor names each file by a hash, in a folder named by two of its letters, wherever its cache is.
bool IsGenerated(absl::string_view path) {
  constexpr size_t kHashedNameSize = 55;
  const absl::string_view name = Basename(path);
  return ContainsAny(path, {"/torchinductor_", "/.triton/", "/triton_cache/", "/torch_compile_cache/"}) ||
         (name.size() == kHashedNameSize && Basename(Dirname(path)) == name.substr(1, 2));
}

bool IsInMultiprocessing(const Frame& frame) {
  return ContainsAny(frame.file, {"/multiprocessing/", "/multiprocess/", "/loky/"});
}

// Code from a string is the user's if it is the program, as with -c. Anywhere else some library has made it up.
void UnmarkStrings(const std::vector<Frame>& stack, std::vector<bool>& user) {
  bool is_program = true;
  for (size_t index = stack.size(); index-- > 0;) {
    const Frame& frame = stack[index];
    if (!frame.python) continue;
    if (frame.file != "<string>") {
      is_program = is_program && IsStandardLibrary(frame.file);
      continue;
    }
    // multiprocessing starts its processes with a -c script of its own.
    const auto callee =
        std::find_if(stack.rend() - static_cast<ptrdiff_t>(index), stack.rend(), std::mem_fn(&Frame::python));
    const bool bootstrap = frame.function == "<module>" && callee != stack.rend() && IsInMultiprocessing(*callee) &&
                           IsOneOf(callee->function, {"spawn_main", "main"});
    user[index] = user[index] && is_program && !bootstrap;
  }
}

}  // namespace

absl::string_view InstalledPackageOf(absl::string_view path) {
  for (const absl::string_view folder : {"/site-packages/", "/dist-packages/"}) {
    if (const size_t at = path.rfind(folder); at != absl::string_view::npos) {
      return path.substr(0, path.find('/', at + folder.size()));
    }
  }
  return "";
}

bool IsStandardLibrary(absl::string_view path) {
  return absl::StartsWith(path, "<frozen ") || (InPythonLibrary(path) && InstalledPackageOf(path).empty());
}

UserCode UserCodeOf(const Look& look, UserCode given) {
  constexpr size_t kMaxPaths = 256;
  std::set<std::string> paths;
  for (const Process& process : look.processes) paths.insert(process.user_paths.begin(), process.user_paths.end());
  std::copy_n(paths.begin(), std::min(paths.size(), kMaxPaths), std::back_inserter(given.paths));
  return given;
}

bool StartsProcess(const Frame& frame) {
  return frame.python && frame.function == "_bootstrap" && Basename(frame.file) == "process.py" &&
         IsInMultiprocessing(frame);
}

bool IsLibcPath(absl::string_view path) {
  return StartsWithAny(Basename(path), {"libc.so", "libc-2.", "libpthread", "ld-linux", "ld-2."});
}

bool IsUserBinary(absl::string_view path, const UserCode& user_code) {
  if (IsListed(path, user_code)) return true;
  // Runtimes are no user code wherever they are installed: in conda, pyenv or an unpacked libtorch.
  const bool runtime =
      StartsWithAny(Basename(path), {"python",   "libpython", "libtorch", "libc10",    "libstdc++", "libc++",
                                     "libgcc_s", "libgomp",   "libomp",   "libiomp",   "libmkl",    "libopenblas",
                                     "libffi",   "libm.so",   "libcuda",  "libcublas", "libcudnn",  "libgloo",
                                     "libuv.",   "libtbb",    "libR.so",  "libasan",   "libtsan"}) ||
      IsGpuDriver(Basename(path)) || IsNccl(Basename(path));
  return absl::StartsWith(path, "/") && !runtime && !IsLibcPath(path) && !InPythonLibrary(path) && !IsGenerated(path) &&
         !StartsWithAny(path, {"/usr/lib", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/",
                               "/usr/local/lib", "/usr/local/cuda", "/opt/conda/", "/opt/rocm", "/nix/store/"});
}

bool IsUserSource(absl::string_view path, const UserCode& user_code) {
  if (IsListed(path, user_code)) return true;
  if (absl::StartsWith(path, "<")) return StartsWithAny(path, {"<string>", "<stdin>", "<ipython", kPickledFile});
  return !path.empty() && !InPythonLibrary(path) && !IsGenerated(path) &&
         !StartsWithAny(path, {"/usr/include/", "/usr/lib", "/usr/local/include/", "/usr/local/cuda", "/rustc/"}) &&
         !ContainsAny(path, {"/include/c++/", "/sysroot/usr/", "/lib/gcc/", "/include/ATen/", "/include/c10/",
                             "/include/torch/", "/include/pybind11/"});
}

void Classifier::MarkUserFrames(std::vector<Frame>& stack) {
  const std::vector<bool> user = UserFrames(stack);
  for (size_t index = 0; index < stack.size(); ++index) stack[index].user = user[index];
}

// The part of a stack that could not be read may be the user's.
bool IsLibraryThread(bool is_main, bool whole_stack, const std::vector<Frame>& stack) {
  return !is_main && whole_stack && std::ranges::none_of(stack, &Frame::user);
}

bool Classifier::IsUserSource(const std::string& path) {
  return Cached(sources_, path, [&] { return torchbpf::IsUserSource(path, user_code_); });
}

bool Classifier::IsUserFrame(const Frame& frame) {
  if (!frame.python && !Cached(binaries_, frame.module, [&] { return IsUserBinary(frame.module, user_code_); })) {
    return false;
  }
  if (frame.python || !frame.file.empty()) return IsUserSource(frame.file);
  // Without debug info, only its name shows what the linker has put into the user's program.
  return !StartsWithAny(frame.function, {"_start", "std::", "__", "pthread_", "start_thread"});
}

std::vector<bool> Classifier::UserFrames(const std::vector<Frame>& stack) {
  std::vector<bool> user(stack.size());
  for (size_t index = 0; index < stack.size() && !StartsProcess(stack[index]); ++index) {
    user[index] = IsUserFrame(stack[index]);
  }
  UnmarkStrings(stack, user);
  return user;
}

const Stack& Classifier::Marked(const Stack& stack) {
  const auto [slot, is_new] = marked_.try_emplace(stack, stack);
  if (!is_new) return slot->second;
  const std::vector<bool> user = UserFrames(*stack);
  if (std::ranges::equal(user, *stack, {}, {}, &Frame::user)) return slot->second;
  std::vector<Frame> frames = *stack;
  for (size_t index = 0; index < frames.size(); ++index) frames[index].user = user[index];
  return slot->second = std::make_shared<const std::vector<Frame>>(std::move(frames));
}

void Classifier::Classify(Look& look) {
  for (Timeline& timeline : look.timelines) {
    for (Occupation& occupation : timeline.occupations) {
      for (Stack* stack : {&occupation.stack, &occupation.end_stack}) *stack = *stack ? Marked(*stack) : nullptr;
    }
  }
  for (Thread& thread : look.threads) {
    const bool was_library = thread.library_thread;
    if (thread.stack) {
      thread.stack = Marked(thread.stack);
      thread.library_thread = IsLibraryThread(thread.tid == thread.pid, thread.whole_stack, *thread.stack);
    }
    if (!thread.wait) continue;
    const Outlook outlook = look.resources[thread.wait->resource].kind.row().outlook;
    ApplyOutlook(outlook, *thread.wait);
    // Capture has seen which barrier or semaphore it is, so its word stands unless it mistook the thread.
    if (outlook == Outlook::kIdleInLibrary && thread.library_thread != was_library) {
      thread.wait->idle = thread.library_thread;
    }
  }
}

}  // namespace torchbpf

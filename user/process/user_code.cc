#include "process/user_code.h"

#include "absl/strings/ascii.h"
#include "base/files.h"
#include "base/text.h"

namespace torchbpf {
namespace {

// Under lib/python3.N lie both the standard library and what was installed into the environment.
bool InPythonLibrary(absl::string_view path) {
  return ContainsAny(path, {"/site-packages/", "/dist-packages/", "/lib/python3", "/lib64/python3", "/lib/python2"});
}

}  // namespace

bool IsLibc(absl::string_view path) {
  return StartsWithAny(Basename(path), {"libc.so", "libc-2.", "libpthread", "ld-linux", "ld-2."});
}

bool IsUserBinary(absl::string_view path) {
  // Runtimes are no user code wherever they are installed: in conda, pyenv or an unpacked libtorch.
  const bool runtime =
      StartsWithAny(Basename(path), {"python",   "libpython", "libtorch", "libc10",  "libstdc++", "libc++",
                                     "libgcc_s", "libgomp",   "libomp",   "libiomp", "libmkl",    "libopenblas",
                                     "libffi",   "libm.so",   "libnccl",  "libcuda", "libcublas", "libcudnn",
                                     "libgloo",  "libuv.",    "libtbb",   "libR.so", "libasan",   "libtsan"});
  return absl::StartsWith(path, "/") && !runtime && !IsLibc(path) && !InPythonLibrary(path) &&
         !StartsWithAny(path, {"/usr/lib", "/lib/", "/lib64/", "/usr/bin/", "/usr/sbin/", "/bin/", "/sbin/",
                               "/usr/local/lib", "/usr/local/cuda", "/opt/conda/", "/opt/rocm", "/nix/store/"});
}

bool IsUserSource(absl::string_view path) {
  if (absl::StartsWith(path, "<")) return path == "<string>" || path == "<stdin>" || absl::StartsWith(path, "<ipython");
  return !path.empty() && !InPythonLibrary(path) &&
         !StartsWithAny(path, {"/usr/include/", "/usr/lib", "/usr/local/include/", "/usr/local/cuda", "/rustc/"}) &&
         !ContainsAny(path, {"/include/c++/", "/sysroot/usr/", "/lib/gcc/", "/include/ATen/", "/include/c10/",
                             "/include/torch/", "/include/pybind11/"});
}

}  // namespace torchbpf

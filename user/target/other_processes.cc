#include "target/other_processes.h"

#include "base/gpu_libraries.h"
#include "base/paths.h"

namespace torchbpf {

std::optional<TaskStatus> StatusOf(Target& target, int tid) {
  return ParseStatus(target.ReadKernelFile(ProcPath(tid, "status"), kMaxStatusSize));
}

std::vector<Mapping> MappingsOf(Target& target, int tid) {
  return target.ReadMappings(tid).value_or(std::vector<Mapping>());
}

bool MapsTorchOrNccl(const std::vector<Mapping>& mappings) {
  return std::ranges::any_of(mappings, [](const Mapping& mapping) {
    const absl::string_view name = Basename(mapping.path);
    return mapping.executable && (absl::StartsWith(name, "libtorch_cpu") || IsNccl(name));
  });
}

std::string PathOfDescriptor(Target& target, int tid, int fd) {
  return target.ReadKernelLink(ProcPath(tid, absl::StrCat("fd/", fd)));
}

std::string AbsolutePath(Target& target, int tid, const std::string& path, int folder) {
  if (absl::StartsWith(path, "/")) return path;
  return absl::StrCat(folder < 0 ? target.ReadKernelLink(ProcPath(tid, "cwd")) : PathOfDescriptor(target, tid, folder),
                      "/", path);
}

}  // namespace torchbpf

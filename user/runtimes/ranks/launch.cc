#include "runtimes/ranks/launch.h"

#include <algorithm>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "process/cgroups.h"
#include "process/patient_reads.h"
#include "process/user_code.h"
#include "runtimes/cpython/interpreter.h"
#include "runtimes/ranks/stores.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxVariables = 2048;
constexpr size_t kMaxVariableSize = 320;
constexpr size_t kMaxEnvironmentSize = 1 << 20;
constexpr size_t kMaxProcesses = 1 << 16;
constexpr int kMaxRank = 1 << 20;

using Environment = std::map<std::string, std::string>;

void Keep(absl::string_view variable, Environment& environment) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(variable, absl::MaxSplits('=', 1));
  if (IsOneOf(parts.first, {"RANK", "LOCAL_RANK", "NODE_RANK", "SLURM_PROCID", "OMPI_COMM_WORLD_RANK", "WORLD_SIZE",
                            "MASTER_ADDR", "MASTER_PORT", "LOCAL_WORLD_SIZE", "GROUP_RANK", "SLURM_JOB_ID"})) {
    environment.insert(parts);
  }
}

// /proc/PID/environ misses what the process has set since it started, so this follows the C library's own pointer.
Environment PresentEnvironment(ProcessView& process) {
  Environment environment;
  for (const Module* module :
       {process.space->Executable(), process.space->ModuleNamed("libc.so"), process.space->ModuleNamed("libc-2")}) {
    const std::optional<Address> table = module != nullptr ? module->Exported("__environ") : std::nullopt;
    if (!table) continue;
    for (const Address variable : process.memory->Words(process.memory->Follow(*table), kMaxVariables)) {
      if (variable == 0) break;
      Keep(process.memory->CString(variable, kMaxVariableSize).value_or(""), environment);
    }
    break;
  }
  return environment;
}

Environment FirstEnvironment(int pid) {
  Environment environment;
  const std::string text = ReadMemoryFile(ProcPath(pid, "environ"), kMaxEnvironmentSize).value_or("");
  for (const absl::string_view variable : absl::StrSplit(text, '\0')) Keep(variable, environment);
  return environment;
}

std::optional<int> Number(const Environment& environment, const std::string& name) {
  int number = 0;
  const auto found = environment.find(name);
  const bool valid =
      found != environment.end() && absl::SimpleAtoi(found->second, &number) && number >= 0 && number < kMaxRank;
  return valid ? std::optional(number) : std::nullopt;
}

std::optional<int> RankIn(const Environment& environment) {
  if (const std::optional<int> rank = Number(environment, "RANK")) return rank;
  if (const std::optional<int> rank = Number(environment, "LOCAL_RANK");
      rank && Number(environment, "NODE_RANK").value_or(0) == 0) {
    return rank;
  }
  if (const std::optional<int> rank = Number(environment, "OMPI_COMM_WORLD_RANK")) return rank;
  return Number(environment, "SLURM_PROCID");
}

void AddFromFrames(python::Interpreter& python, const python::PyThread& main, Launch& launch) {
  const auto local = [&](const python::PyFrame& frame, absl::string_view name) -> std::optional<int> {
    const std::optional<uint64_t> value = python.objects().Unsigned(python.frames().Local(frame, name));
    return value && *value < kMaxRank ? std::optional(static_cast<int>(*value)) : std::nullopt;
  };
  const python::PyFrame* spawn = main.Find("/torch/multiprocessing/spawn.py", {"_wrap"});
  launch.by_spawn = spawn != nullptr;
  if (!launch.rank && spawn != nullptr) launch.rank = local(*spawn, "i");
  for (auto frame = main.stack.rbegin(); frame != main.stack.rend() && !launch.rank; ++frame) {
    if (IsUserSource(frame->file)) launch.rank = local(*frame, "rank");
  }
}

}  // namespace

Launch LaunchOf(ProcessView& process) {
  if (!process.readable()) return {};
  Environment environment = PresentEnvironment(process);
  Launch launch{RankIn(environment), Number(environment, "WORLD_SIZE")};
  if (const std::optional<int> port = Number(environment, "MASTER_PORT")) {
    launch.store = TcpStoreKey(process, environment["MASTER_ADDR"], *port);
  }
  const std::optional<int> local_rank = Number(environment, "LOCAL_RANK");
  if (launch.rank && local_rank && environment.contains("GROUP_RANK")) {
    launch.first_here = *launch.rank - *local_rank;
    launch.count_here = Number(environment, "LOCAL_WORLD_SIZE").value_or(0);
  }
  python::Interpreter* python = python::Interpreter::Of(process);
  if (python != nullptr && python->MainThread() != nullptr) AddFromFrames(*python, *python->MainThread(), launch);
  return launch;
}

bool WasLaunchedAsRank(int pid) {
  if (!absl::StartsWith(Basename(ReadLink(ProcPath(pid, "exe"))), "python")) return false;
  const Environment environment = FirstEnvironment(pid);
  return RankIn(environment) && environment.contains("MASTER_PORT");
}

std::string SlurmJobOf(int pid) {
  JobLabels labels;
  AddCgroupLabels(pid, labels);
  if (!labels.slurm_job.empty()) return labels.slurm_job;
  uint32_t number = 0;
  return absl::SimpleAtoi(FirstEnvironment(pid)["SLURM_JOB_ID"], &number) ? absl::StrCat(number) : "";
}

std::vector<int> PeersByLaunch(Scene& scene, ProcessView& rank) {
  Environment own = FirstEnvironment(rank.live_tid());
  const bool by_spawn = LaunchOf(rank).by_spawn;
  const bool by_environment = RankIn(own) && own.contains("MASTER_PORT");
  const std::optional<TaskStatus> user = ReadStatus(rank.live_tid());
  if (!user || (!by_spawn && !by_environment)) return {};
  const std::string network = ReadLink(ProcPath(rank.live_tid(), "ns/net"));
  std::vector<int> peers = NumberedEntries("/proc", kMaxProcesses);
  std::erase_if(peers, [&](int pid) {
    const std::optional<TaskStatus> status = scene.FindProcess(pid) == nullptr ? ReadStatus(pid) : std::nullopt;
    if (!status || status->zombie || status->kernel_thread || status->uid != user->uid || pid == getpid()) return true;
    if (by_spawn && status->parent_pid == rank.parent_pid()) return false;
    if (!by_environment || ReadLink(ProcPath(pid, "ns/net")) != network) return true;
    Environment other = FirstEnvironment(pid);
    return !RankIn(other) || other["MASTER_PORT"] != own["MASTER_PORT"] || other["MASTER_ADDR"] != own["MASTER_ADDR"];
  });
  return peers;
}

}  // namespace torchbpf

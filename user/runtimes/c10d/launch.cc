#include "runtimes/c10d/launch.h"

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "runtimes/c10d/stores.h"
#include "runtimes/cpython/interpreter.h"
#include "target/other_processes.h"
#include "target/slurm_steps.h"

namespace torchbpf {
namespace {

constexpr size_t kMaxVariables = 2048;
constexpr size_t kMaxVariableSize = 320;
constexpr int kMaxRank = 1 << 20;

const Names kLaunchVariables = {"RANK",
                                "LOCAL_RANK",
                                "NODE_RANK",
                                "SLURM_PROCID",
                                "OMPI_COMM_WORLD_RANK",
                                "WORLD_SIZE",
                                "MASTER_ADDR",
                                "MASTER_PORT",
                                "LOCAL_WORLD_SIZE",
                                "GROUP_RANK",
                                "SLURM_JOB_ID",
                                "TORCH_GLOO_LAZY_INIT",
                                "OMPI_COMM_WORLD_SIZE",
                                "PMI_RANK",
                                "PMI_SIZE",
                                "PMIX_NAMESPACE",
                                "SLURM_NTASKS",
                                "SLURM_NNODES",
                                "SLURM_STEP_ID"};

void Keep(absl::string_view variable, Names wanted, Environment& environment) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(variable, absl::MaxSplits('=', 1));
  if (IsOneOf(parts.first, wanted)) environment.insert(parts);
}

Environment FirstEnvironment(Target& target, int pid) {
  Environment environment;
  const std::string text = target.ReadEnvironment(pid);
  for (const absl::string_view variable : absl::StrSplit(text, '\0')) Keep(variable, kLaunchVariables, environment);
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
    if (python.process().IsUserSource(frame->file)) launch.rank = local(*frame, "rank");
  }
}

}  // namespace

// /proc/PID/environ misses what the process has set since it started, so this follows the C library's own pointer.
Environment PresentEnvironment(const ProcessView& process, Names wanted) {
  Environment environment;
  for (const Module* module :
       {process.space->Executable(), process.space->ModuleNamed("libc.so"), process.space->ModuleNamed("libc-2")}) {
    const std::optional<Address> table = module != nullptr ? module->Exported("__environ") : std::nullopt;
    if (!table) continue;
    for (const Address variable : process.memory->Words(process.memory->Follow(*table), kMaxVariables)) {
      if (variable == 0) break;
      Keep(process.memory->CString(variable, kMaxVariableSize).value_or(""), wanted, environment);
    }
    break;
  }
  return environment;
}

std::string TorchVersionOf(python::Interpreter* python) {
  return python != nullptr ? python->objects().String(python->ModuleGlobal("torch.version", "__version__")) : "";
}

Launch LaunchOf(const python::Interpreters& pythons, const ProcessView& process) {
  if (!process.readable()) return {};
  Environment environment = PresentEnvironment(process, kLaunchVariables);
  Launch launch{RankIn(environment), Number(environment, "WORLD_SIZE")};
  if (const std::optional<int> port = Number(environment, "MASTER_PORT")) {
    launch.store = TcpStoreId(process, environment["MASTER_ADDR"], *port);
  }
  launch.lazy =
      !IsOneOf(absl::AsciiStrToLower(environment["TORCH_GLOO_LAZY_INIT"]), {"", "0", "n", "no", "f", "false"});
  const std::optional<int> local_rank = Number(environment, "LOCAL_RANK");
  if (launch.rank && local_rank && environment.contains("GROUP_RANK")) {
    launch.first_here = *launch.rank - *local_rank;
    launch.count_here = Number(environment, "LOCAL_WORLD_SIZE").value_or(0);
  }
  python::Interpreter* python = pythons.Of(process);
  if (python != nullptr && python->MainThread() != nullptr) AddFromFrames(*python, *python->MainThread(), launch);
  return launch;
}

bool IsLauncher(const JobView& job, const python::Interpreters& pythons, const ProcessView& process) {
  const auto runs_torchrun = [&](const ProcessView& one) {
    const python::Interpreter* python = pythons.Of(one);
    const python::PyThread* main = python != nullptr ? python->MainThread() : nullptr;
    // A rank that the agent has forked has its frames too.
    return main != nullptr && !one.forked() && std::ranges::any_of(main->stack, [](const python::PyFrame& frame) {
             return frame.In("/bin/torchrun") || HasRole{FrameRole::kLaunchesRanks}(frame);
           });
  };
  const auto has_local_rank = [](const ProcessView& one) {
    return one.readable() && PresentEnvironment(one, kLaunchVariables).contains("LOCAL_RANK");
  };
  if (runs_torchrun(process)) return true;
  return !has_local_rank(process) && std::ranges::any_of(job.processes, [&](const auto& other) {
    return other.first != process.pid() && job.IsDescendant(other.first, process.pid()) &&
           (runs_torchrun(other.second) || has_local_rank(other.second));
  });
}

std::optional<MpiLaunch> MpiLaunchOf(const ProcessView& process) {
  Environment environment = PresentEnvironment(process, kLaunchVariables);
  for (const auto& [rank_name, size_name] :
       {std::pair("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"), std::pair("PMI_RANK", "PMI_SIZE"),
        std::pair("SLURM_PROCID", "SLURM_NTASKS")}) {
    const std::optional<int> rank = Number(environment, rank_name);
    const std::optional<int> size = Number(environment, size_name);
    if (!rank || !size || rank >= size) continue;
    const bool presumed = absl::StartsWith(rank_name, "SLURM_");
    // A batch script has the numbers of a first task too, but MPI joins only the tasks of a step.
    if (presumed && !Number(environment, "SLURM_STEP_ID")) break;
    return MpiLaunch{*rank, *size, absl::StrCat(environment["PMIX_NAMESPACE"], environment["SLURM_JOB_ID"], "/", *size),
                     presumed};
  }
  return std::nullopt;
}

// The first environment counts, as scripts copy Slurm's variables into those of torchrun.
std::optional<SlurmRequest> RequestWithoutSrun(const python::Interpreters& pythons, const ProcessView& process) {
  const python::Interpreter* python = process.forked() ? nullptr : pythons.Of(process);
  const python::PyThread* main = python != nullptr ? python->MainThread() : nullptr;
  if (main == nullptr || main->Find("/multiprocessing/spawn.py", {"spawn_main"}) != nullptr) return std::nullopt;
  const Environment environment = FirstEnvironment(*process.target, process.live_tid());
  const std::optional<int> tasks = Number(environment, "SLURM_NTASKS");
  // The number of salloc's interactive step is too large to pass for one.
  const bool launched =
      std::ranges::any_of(std::array{"SLURM_STEP_ID", "RANK", "LOCAL_RANK", "OMPI_COMM_WORLD_RANK", "PMI_RANK"},
                          [&](const char* name) { return Number(environment, name).has_value(); });
  if (!tasks || launched) return std::nullopt;
  return SlurmRequest{*tasks, Number(environment, "SLURM_NNODES") == 1};
}

bool WasLaunchedAsRank(Target& target, int pid) {
  if (!absl::StartsWith(Basename(target.ReadKernelLink(ProcPath(pid, "exe"))), "python")) return false;
  const Environment environment = FirstEnvironment(target, pid);
  return RankIn(environment) && environment.contains("MASTER_PORT");
}

std::string SlurmJobOf(Target& target, int pid) {
  if (std::string job = SlurmJobOfStep(target, pid); !job.empty()) return job;
  uint32_t number = 0;
  return absl::SimpleAtoi(FirstEnvironment(target, pid)["SLURM_JOB_ID"], &number) ? absl::StrCat(number) : "";
}

std::vector<int> PeersByLaunch(const JobView& job, const python::Interpreters& pythons, const ProcessView& rank) {
  Target& target = job.target;
  Environment own = FirstEnvironment(target, rank.live_tid());
  const bool by_spawn = LaunchOf(pythons, rank).by_spawn;
  const bool by_environment = RankIn(own) && own.contains("MASTER_PORT");
  const std::optional<TaskStatus> user = StatusOf(target, rank.live_tid());
  if (!user || (!by_spawn && !by_environment)) return {};
  const std::string network = target.ReadKernelLink(ProcPath(rank.live_tid(), "ns/net"));
  std::vector<int> peers = target.ListPids();
  std::erase_if(peers, [&](int pid) {
    const std::optional<TaskStatus> status = job.FindProcess(pid) == nullptr ? StatusOf(target, pid) : std::nullopt;
    if (!status || status->zombie || status->kernel_thread || status->uid != user->uid || pid == job.host.own_pid) {
      return true;
    }
    if (by_spawn && status->parent_pid == rank.parent_pid()) return false;
    if (!by_environment || target.ReadKernelLink(ProcPath(pid, "ns/net")) != network) return true;
    // `torchbpf run` has the settings of the rank that it starts.
    if (Basename(target.ReadKernelLink(ProcPath(pid, "exe"))) == "torchbpf") return true;
    Environment other = FirstEnvironment(target, pid);
    return !RankIn(other) || other["MASTER_PORT"] != own["MASTER_PORT"] || other["MASTER_ADDR"] != own["MASTER_ADDR"];
  });
  return peers;
}

}  // namespace torchbpf
